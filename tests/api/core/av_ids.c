/* What a program may put into an fi_addr_t, or have reported in place of one. */
#include "core/common.h"

/* libfabric 1.20 adds this call to the table, behind two others. */
static int set_user_id(struct fid_av *av, fi_addr_t addr, fi_addr_t id, uint64_t flags)
{
	size_t at = offsetof(struct fi_ops_av, av_set) + 3 * sizeof(void *);
	int (*call)(struct fid_av *, fi_addr_t, fi_addr_t, uint64_t);

	CHECK_GE(av->ops->size, at + sizeof(call));
	memcpy(&call, (char *)av->ops + at, sizeof(call));
	return call(av, addr, id, flags);
}

static fi_addr_t source_of(struct pair p)
{
	post_recv(p.b, 0, 1, CTX(1));
	send_byte(p.a, p.a->ep, p.a->peer, 1);
	return expect_source(p.b->rxcq, CTX(1));
}

TEST(av_with_rx_ctx_bits_reaches_the_one_receive_context)
{
	struct side *from = open_side(FI_EP_DGRAM, DEFAULTS), *to = open_dgram(DEFAULTS);

	from->av = open_av(from, (struct fi_av_attr){ .rx_ctx_bits = 4 });
	enabled_ep(from, from->info, NULL);
	fi_addr_t addr = insert(from, name_of(&to->ep->fid));

	REFUSED(fi_inject(from->ep, "", 1, fi_rx_addr(addr, 1, 4)));
	from->peer = fi_rx_addr(addr, 0, 4);
	transfer(from, to, 8);
}

TEST(av_user_id_given_on_insert_is_the_source)
{
	struct pair p = msg_pair(OPTS(.caps = FI_SOURCE, .av = true));
	struct name sender = peer_name(p.b->ep);
	fi_addr_t addr = 0x1234567890;

	REFUSED(fi_av_insert(p.b->av, sender.bytes, 1, NULL, FI_AV_USER_ID, NULL));
	CHECK_EQ(fi_av_insert(p.b->av, sender.bytes, 1, &addr, FI_AV_USER_ID, NULL), 1);
	CHECK_EQ(addr, 0);
	CHECK_EQ(source_of(p), 0x1234567890);
	OK(fi_av_remove(p.b->av, &addr, 1, 0));
	CHECK_EQ(insert(p.b, sender), 0);
	CHECK_EQ(source_of(p), 0);
}

TEST(av_opened_for_user_ids_has_no_source_until_one_is_set)
{
	struct side *server = open_server(OPTS(.caps = FI_SOURCE, .av = true));
	struct pair p = { open_client(name_of(&server->pep->fid), DEFAULTS), server };
	fi_addr_t addr = 7;

	server->av = open_av(server, (struct fi_av_attr){ .flags = FI_AV_USER_ID });
	connect_sides(p.a, p.b, NULL);
	struct name sender = peer_name(server->ep);

	REFUSED(fi_av_insert(server->av, sender.bytes, 1, &addr, FI_AV_USER_ID, NULL));
	addr = insert(server, sender);
	CHECK_EQ(source_of(p), FI_ADDR_NOTAVAIL);
	REFUSED(set_user_id(server->av, addr + 1, 99, 0));
	OK(set_user_id(server->av, addr, 99, 0));
	CHECK_EQ(source_of(p), 99);
}
