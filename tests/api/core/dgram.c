/* What only datagram endpoints do. Calls that they share with MSG are in msg.c. */
#include "core/common.h"

static void every_size(const struct opts *opts, size_t prefix)
{
	struct pair p = dgram_pair(opts);
	size_t mtu = p.a->info->ep_attr->max_msg_size, sizes[] = { 0, 1, 40, 41, mtu - 1, mtu };

	CHECK_EQ(p.b->prefix, prefix);
	for (size_t i = 0; i < COUNT(sizes); i++) {
		transfer(p.a, p.b, sizes[i]);
		transfer(p.b, p.a, sizes[i]);
	}
}

TEST(dgram_with_prefix, .tags = BASIC)
{
	every_size(OPTS(.mode = FI_MSG_PREFIX), 40);
}

TEST(dgram_without_prefix)
{
	every_size(DEFAULTS, 0);
}

TEST(dgram_over_ipv6)
{
	every_size(OPTS(.ipv6 = true), 0);
}

TEST(dgram_prefix_is_not_on_the_wire)
{
	struct side *with = open_dgram(OPTS(.mode = FI_MSG_PREFIX)), *without = open_dgram(DEFAULTS);

	with->peer = insert(with, name_of(&without->ep->fid));
	without->peer = insert(without, name_of(&with->ep->fid));
	transfer(with, without, 100);
	transfer(without, with, 100);
	REFUSED(fi_recv(with->ep, with->buf, 39, with->desc, FI_ADDR_UNSPEC, NULL));
}

TEST(dgram_touches_only_the_bytes_received)
{
	struct pair p = dgram_pair(DEFAULTS);

	fill(p.b->buf, 1000, 1);
	fill(p.b->buf + 1001, 1000, 2);
	post_recv(p.b, 1000, 64, CTX(1));
	send_byte(p.a, p.a->ep, p.a->peer, 7);
	expect_completion(p.b->rxcq, CTX(1));
	CHECK_FILLED(p.b->buf, 1000, 1);
	CHECK_EQ(p.b->buf[1000], 7);
	CHECK_FILLED(p.b->buf + 1001, 1000, 2);
}

TEST(dgram_without_a_receive_is_dropped)
{
	struct pair p = dgram_pair(DEFAULTS);

	send_byte(p.a, p.a->ep, p.a->peer, 1);
	expect_no_completion(p.b->rxcq);
	transfer(p.a, p.b, 8);
}

TEST(dgram_reaches_its_own_endpoint)
{
	struct side *side = open_dgram(DEFAULTS);

	post_recv(side, 100, 1, CTX(1));
	send_byte(side, side->ep, insert(side, name_of(&side->ep->fid)), 7);
	expect_completion(side->rxcq, CTX(1));
	CHECK_EQ(side->buf[100], 7);
}

TEST(dgram_to_an_address_not_in_the_av_is_refused)
{
	struct pair p = dgram_pair(DEFAULTS);
	fi_addr_t strangers[] = { p.a->peer, p.a->peer + 1, FI_ADDR_NOTAVAIL };

	OK(fi_av_remove(p.a->av, &p.a->peer, 1, 0));
	for (size_t i = 0; i < COUNT(strangers); i++) {
		REFUSED(fi_send(p.a->ep, p.a->buf, 8, p.a->desc, strangers[i], NULL));
		REFUSED(fi_inject(p.a->ep, p.a->buf, 8, strangers[i]));
	}
	p.a->peer = insert(p.a, name_of(&p.b->ep->fid));
	transfer(p.a, p.b, 8);
}

TEST(dgram_has_no_connection_calls)
{
	struct side *side = open_dgram(DEFAULTS);
	struct name own = name_of(&side->ep->fid);
	struct fid_pep *pep;

	REFUSED(fi_connect(side->ep, own.bytes, NULL, 0));
	REFUSED(fi_accept(side->ep, NULL, 0));
	REFUSED(fi_getpeer(side->ep, own.bytes, &own.len));
	REFUSED(fi_passive_ep(side->fabric, side->info, &pep, NULL));
}

TEST(dgram_between_two_guests, .tags = PAIR)
{
	for (int variant = 0; variant < 4; variant++) {
		struct side *side = dgram_with(other_guest,
			OPTS(.ipv6 = variant & 1, .mode = variant & 2 ? FI_MSG_PREFIX : 0));

		exchange(side, other_guest, 1);
		exchange(side, other_guest, side->info->ep_attr->max_msg_size);
	}
}
