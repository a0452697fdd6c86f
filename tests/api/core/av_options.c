/* What an AV does only when asked: receive contexts, user IDs and events. */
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

static void expect_inserted(struct fid_eq *eq, struct fid_av *av, void *context, uint64_t count)
{
	struct fi_eq_entry entry;
	uint32_t event;

	CHECK_EQ(fi_eq_sread(eq, &event, &entry, sizeof(entry), PATIENCE_MS, 0), sizeof(entry));
	CHECK_EQ(event, FI_AV_COMPLETE);
	CHECK_EQ(entry.fid, &av->fid);
	CHECK_EQ(entry.context, context);
	CHECK_EQ(entry.data, count);
}

TEST(av_with_fi_event_reports_to_its_eq)
{
	struct side *side = open_side(FI_EP_MSG, OPTS(.av = true));
	struct fid_av *av = open_av(side, (struct fi_av_attr){ .flags = FI_EVENT });
	struct name name = socket_name(test_addr(), 4711);
	struct sockaddr_in peers[3] = { 0 };
	fi_addr_t addrs[3];

	memcpy(&peers[0], name.bytes, sizeof(*peers));
	peers[2] = peers[0];
	CHECK_EQ(fi_av_insert(av, peers, 3, addrs, 0, CTX(1)), -FI_ENOEQ);
	REFUSED(fi_av_bind(side->av, &side->eq->fid, 0));
	OK(fi_av_bind(av, &side->eq->fid, 0));
	OK(fi_av_insert(av, peers, 3, addrs, 0, CTX(1)));
	OK(fi_av_insertsvc(av, test_addr(), "4712", NULL, 0, CTX(2)));
	struct fi_eq_err_entry error = expect_eq_error(side->eq, &av->fid, NULL);

	CHECK(error.context == CTX(1) && error.data == 1 && error.err == FI_EINVAL);
	expect_inserted(side->eq, av, CTX(1), 2);
	CHECK_MEM(addrs, ((fi_addr_t[]){ 0, FI_ADDR_NOTAVAIL, 1 }), sizeof(addrs));
	check_same_name(lookup(av, addrs[2]), name);
	/* fi_av(3) leaves an AV's events on the queue when it closes. */
	CLOSE(av);
	expect_inserted(side->eq, av, CTX(2), 1);
}
