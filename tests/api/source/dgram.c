/* A datagram server that does not know its clients: FI_SOURCE and FI_SOURCE_ERR. */
#include "core/common.h"

#define NAMED (FI_SOURCE)
#define STRANGERS (FI_SOURCE | FI_SOURCE_ERR)
#define SLOT 256

static struct side *open_sender(struct side *server)
{
	struct side *sender = open_dgram(OPTS(.ipv6 = server->opts.ipv6));

	sender->peer = insert(sender, name_of(&server->ep->fid));
	return sender;
}

static void deliver(struct side *sender, struct side *server, size_t slot)
{
	post_recv(server, slot * SLOT, SLOT, CTX(slot));
	send_byte(sender, sender->ep, sender->peer, 100 + slot);
}

static fi_addr_t source_of_next(struct side *sender, struct side *server)
{
	deliver(sender, server, 1);
	return expect_source(server->rxcq, CTX(1));
}

/* Reads the error entry for a stranger's datagram, and returns the address in it. */
static struct name expect_stranger(struct side *server, size_t slot)
{
	struct fi_cq_err_entry error = { 0 };
	struct fi_cq_data_entry entry;
	struct name name = { 0 };
	ssize_t result;

	EVENTUALLY((result = fi_cq_readfrom(server->rxcq, &entry, 1, &(fi_addr_t){ 0 })) != -FI_EAGAIN);
	CHECK_EQ(result, -FI_EAVAIL);
	CHECK_EQ(fi_cq_readerr(server->rxcq, &error, 0), 1);
	CHECK_EQ(error.err, FI_EADDRNOTAVAIL);
	CHECK_EQ(error.op_context, CTX(slot));
	CHECK_EQ(error.flags, FI_MSG | FI_RECV);
	CHECK_EQ(error.len, server->prefix + 1);
	CHECK_EQ(error.olen, 0);
	CHECK_EQ(server->buf[slot * SLOT + server->prefix], 100 + slot);
	CHECK_EQ(error.err_data_size, sizeof(struct ud_addr));
	memcpy(name.bytes, error.err_data, name.len = error.err_data_size);
	return name;
}

static void check_reply_reaches(struct side *server, fi_addr_t addr, struct side *sender)
{
	post_recv(sender, SLOT, 1, CTX(1));
	send_byte(server, server->ep, addr, 42);
	expect_completion(sender->rxcq, CTX(1));
	CHECK_EQ(sender->buf[SLOT], 42);
}

/* Senders on one host differ only in their QP numbers. */
static void names_senders(struct opts opts)
{
	for (int variant = 0; variant < 4; variant++) {
		note("variant %d", variant);
		opts.caps = STRANGERS;
		opts.mode = variant & 1 ? FI_MSG_PREFIX : 0;
		opts.av_type = variant & 2 ? FI_AV_MAP : FI_AV_TABLE;
		opts.threading = variant & 2 ? FI_THREAD_DOMAIN : FI_THREAD_SAFE;
		struct side *server = open_dgram(&opts), *senders[3];
		fi_addr_t known[3];

		for (size_t i = 0; i < COUNT(senders); i++) {
			senders[i] = open_sender(server);
			if (i == 1) {
				known[i] = insert(server, name_of(&senders[i]->ep->fid));
				continue;
			}
			deliver(senders[i], server, 1);
			known[i] = insert(server, expect_stranger(server, 1));
		}
		for (size_t i = COUNT(senders); i--;) {
			CHECK_EQ(source_of_next(senders[i], server), known[i]);
			check_reply_reaches(server, known[i], senders[i]);
		}
	}
}

TEST(source_names_senders)
{
	names_senders((struct opts){ 0 });
}

TEST(source_names_senders_over_ipv6)
{
	names_senders((struct opts){ .ipv6 = true });
}

TEST(source_names_senders_on_a_shared_context)
{
	names_senders((struct opts){ .srx = true });
}

TEST(source_names_senders_by_lid_without_inline_data, .profile = "ib,no-inline")
{
	names_senders((struct opts){ 0 });
}

TEST(source_names_senders_by_lid_with_one_sge, .profile = "ib,no-inline,one-sge")
{
	names_senders((struct opts){ 0 });
	names_senders((struct opts){ .srx = true });
}

TEST(source_names_senders_with_both_roce_versions, .profile = "roce-mixed")
{
	names_senders((struct opts){ 0 });
	names_senders((struct opts){ .ipv6 = true });
}

TEST(source_names_senders_without_ipv4, .profile = "ipv6-only")
{
	names_senders((struct opts){ 0 });
}

TEST(source_of_a_stranger_is_not_available)
{
	struct side *server = open_dgram(OPTS(.caps = NAMED)), *sender = open_sender(server);
	struct name other = name_of(&sender->ep->fid), found = { .len = sizeof(found.bytes) };

	CHECK_EQ(source_of_next(sender, server), FI_ADDR_NOTAVAIL);
	CHECK_EQ(server->buf[SLOT], 101);
	/* The provider inserts nothing by itself. */
	REFUSED(fi_av_lookup(server->av, 0, found.bytes, &found.len));

	/* The same QP number on another host is someone else. */
	ud_of(&other)->gid.s6_addr[15] ^= 2;
	ud_of(&other)->lid += ud_of(&other)->lid ? 7 : 0;
	if (on_sim())
		insert(server, other);
	CHECK_EQ(source_of_next(sender, server), FI_ADDR_NOTAVAIL);
}

TEST(source_is_not_given_unless_asked_for)
{
	struct pair p = dgram_pair(DEFAULTS);

	CHECK_EQ(source_of_next(p.a, p.b), FI_ADDR_NOTAVAIL);
}

TEST(source_is_not_given_for_a_transmit)
{
	struct pair p = dgram_pair(OPTS(.caps = STRANGERS, .one_cq = true));

	post_recv(p.b, 0, 8, CTX(1));
	post_send(p.a, 0, 8, CTX(2));
	CHECK_EQ(expect_source(p.a->txcq, CTX(2)), FI_ADDR_NOTAVAIL);
	CHECK_EQ(expect_source(p.b->rxcq, CTX(1)), p.b->peer);
}

TEST(source_follows_remove_and_reinsert)
{
	struct side *server = open_dgram(OPTS(.caps = STRANGERS, .av_type = FI_AV_TABLE));
	struct side *first = open_sender(server), *second = open_sender(server);
	fi_addr_t addr = insert(server, name_of(&first->ep->fid));

	CHECK_EQ(source_of_next(first, server), addr);
	OK(fi_av_remove(server->av, &addr, 1, 0));
	CHECK_EQ(insert(server, name_of(&second->ep->fid)), addr);

	deliver(first, server, 1);
	fi_addr_t again = insert(server, expect_stranger(server, 1));

	CHECK_NE(again, addr);
	CHECK_EQ(source_of_next(first, server), again);
	CHECK_EQ(source_of_next(second, server), addr);
	check_reply_reaches(server, again, first);
}

TEST(source_batch_mixes_known_and_unknown_in_order)
{
	static const char script[] = "kkukuukkkuk";

	for (int errors = 0; errors < 2; errors++) {
		struct side *server = open_dgram(OPTS(.caps = errors ? STRANGERS : NAMED));
		struct side *friend = open_sender(server), *stranger = open_sender(server);
		struct name stranger_name = name_of(&stranger->ep->fid);
		fi_addr_t known = insert(server, name_of(&friend->ep->fid)), sources[16];
		struct fi_cq_data_entry entries[16];
		ssize_t got;

		for (size_t i = 0; script[i]; i++)
			deliver(script[i] == 'k' ? friend : stranger, server, i);
		for (size_t at = 0; script[at];) {
			if (errors && script[at] == 'u') {
				struct name name = expect_stranger(server, at++);

				CHECK_EQ(ud_of(&name)->qpn, ud_of(&stranger_name)->qpn);
				continue;
			}
			EVENTUALLY((got = fi_cq_readfrom(server->rxcq, entries, 16, sources)) != -FI_EAGAIN);
			CHECK_GE(got, 1);
			for (ssize_t i = 0; i < got; i++, at++) {
				CHECK(script[at] == 'k' || !errors);
				CHECK_EQ(entries[i].op_context, CTX(at));
				CHECK_EQ(sources[i], script[at] == 'k' ? known : FI_ADDR_NOTAVAIL);
			}
		}
		expect_no_completion(server->rxcq);
	}
}

TEST(source_stranger_keeps_its_cq_data_and_fits_the_callers_buffer)
{
	struct side *server = open_dgram(OPTS(.caps = STRANGERS)), *sender = open_sender(server);
	struct name whole = { .len = sizeof(struct ud_addr) }, part = { .bytes[20] = 0x5a };
	struct fi_cq_err_entry errors[] = {
		{ .err_data = whole.bytes, .err_data_size = sizeof(whole.bytes) },
		{ .err_data = part.bytes, .err_data_size = 20 },
	};

	for (size_t i = 0; i < COUNT(errors); i++) {
		post_recv(server, 0, 8, CTX(i));
		OK(fi_injectdata(sender->ep, "hi", 2, 70 + i, sender->peer));
		await_cq_error(server->rxcq);
		CHECK_EQ(fi_cq_readerr(server->rxcq, &errors[i], 0), 1);
		CHECK_EQ(errors[i].flags, FI_MSG | FI_RECV | FI_REMOTE_CQ_DATA);
		CHECK_EQ(errors[i].data, 70 + i);
	}
	CHECK_EQ(errors[0].err_data, whole.bytes);
	CHECK_EQ(errors[0].err_data_size, whole.len);
	CHECK_EQ(errors[1].err_data_size, 20);
	CHECK_MEM(part.bytes, whole.bytes, 20);
	CHECK_EQ(part.bytes[20], 0x5a);
	check_reply_reaches(server, insert(server, whole), sender);
}

TEST(source_comes_with_a_blocking_read)
{
	struct side *server = open_dgram(OPTS(.caps = STRANGERS, .wait = FI_WAIT_UNSPEC));
	struct side *sender = open_sender(server);
	struct fi_cq_data_entry entry;
	fi_addr_t source;

	CHECK_EQ(fi_cq_sreadfrom(server->rxcq, &entry, 1, &source, NULL, 10), -FI_EAGAIN);
	deliver(sender, server, 1);
	CHECK_EQ(fi_cq_sreadfrom(server->rxcq, &entry, 1, &source, NULL, -1), -FI_EAVAIL);
	fi_addr_t known = insert(server, expect_stranger(server, 1));

	deliver(sender, server, 2);
	CHECK_EQ(fi_cq_sreadfrom(server->rxcq, &entry, 1, &source, NULL, -1), 1);
	CHECK_EQ(entry.op_context, CTX(2));
	CHECK_EQ(source, known);
}

TEST(source_is_looked_up_in_each_endpoints_own_av)
{
	struct side *server = open_dgram(OPTS(.caps = NAMED, .av_type = FI_AV_TABLE));
	struct side *sender = open_sender(server);
	struct name name = name_of(&sender->ep->fid);

	CHECK_EQ(insert(server, name), 0);
	server->av = open_av(server, (struct fi_av_attr){ .type = FI_AV_TABLE });
	struct fid_ep *second = enabled_ep(server, server->info, NULL);

	insert(server, name_of(&second->fid));
	CHECK_EQ(insert(server, name), 1);
	CHECK_EQ(source_of_next(sender, server), 0);

	sender->peer = insert(sender, name_of(&second->fid));
	server->ep = second;
	CHECK_EQ(source_of_next(sender, server), 1);
}

TEST(source_between_two_guests, .tags = PAIR)
{
	for (int variant = 0; variant < 4; variant++) {
		struct side *side = open_dgram(OPTS(.caps = STRANGERS, .ipv6 = variant & 1,
						    .mode = variant & 2 ? FI_MSG_PREFIX : 0));
		struct name name = name_of(&side->ep->fid);

		/* Only the server's address crosses the channel. */
		if (role == SERVER) {
			post_recv(side, SLOT, SLOT, CTX(1));
			tell(other_guest, &name, sizeof(name));
			side->peer = insert(side, expect_stranger(side, 1));
		} else {
			hear(other_guest, &name, sizeof(name));
			side->peer = insert(side, name);
			send_byte(side, side->ep, side->peer, 101);
		}
		CHECK_EQ(exchange(side, other_guest, 100), side->peer);
	}
}
