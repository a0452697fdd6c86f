/* Endpoint options, default flags, aliases, shared transmit contexts and rarer ways to connect. */
#include <netinet/in.h>

#include <infiniband/ib.h>

#include "traffic.h"

TEST(options_report_and_refuse)
{
	struct pair p = msg_pair(DEFAULTS);
	struct fid *fids[] = { &p.a->ep->fid, &p.b->pep->fid };

	for (size_t i = 0; i < COUNT(fids); i++) {
		size_t value = 0, len = sizeof(value);

		OK(fi_getopt(fids[i], FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &value, &len));
		CHECK_EQ(value, 55);
		CHECK_EQ(len, sizeof(value));
		CHECK_LE(fi_setopt(fids[i], FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &value, len), -1);
		CHECK_EQ(fi_getopt(fids[i], FI_OPT_ENDPOINT, 9999, &value, &len), -FI_ENOPROTOOPT);
		CHECK_EQ(fi_getopt(fids[i], 99, FI_OPT_CM_DATA_SIZE, &value, &len), -FI_ENOPROTOOPT);
		CHECK_EQ(fi_setopt(fids[i], FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, len), -FI_ENOPROTOOPT);
		len = 1;
		memset(&value, 0xee, sizeof(value));
		CHECK_EQ(fi_getopt(fids[i], FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &value, &len), -FI_ETOOSMALL);
		CHECK_EQ(((uint8_t *)&value)[1], 0xee);
	}
	OK(fi_control(&p.b->pep->fid, FI_BACKLOG, &(int){ 7 }));
}

static uint64_t op_flags(struct fid_ep *ep, uint64_t direction)
{
	uint64_t flags = direction;

	OK(fi_control(&ep->fid, FI_GETOPSFLAG, &flags));
	return flags & ~direction;
}

/* Whether a plain send through ep is reported, told by a later one that asks to be. */
static bool reports_sends(struct pair p, struct fid_ep *ep)
{
	post_recv(p.b, 0, 64, CTX(0));
	post_recv(p.b, 0, 64, CTX(0));
	OK(fi_send(ep, p.a->buf, 8, p.a->desc, p.a->peer, CTX(1)));
	OK(send_with(p.a, 0, 8, CTX(2), FI_COMPLETION));
	expect_completion(p.b->rxcq, CTX(0));
	expect_completion(p.b->rxcq, CTX(0));
	if (next_completion(p.a->txcq).op_context == CTX(2))
		return false;
	expect_completion(p.a->txcq, CTX(2));
	return true;
}

TEST(options_of_size_can_be_lowered_before_enable)
{
	/* FI_OPT_MAX_MSG_SIZE and FI_OPT_INJECT_MSG_SIZE, which 1.17's headers lack. */
	static const int names[] = { 12, 16 };

	FOR_EACH_TYPE(type) {
		struct side *side = open_side(type, DEFAULTS);
		struct fid *fid = &bound_ep(side, side->info, NULL)->fid;
		const size_t limits[] = { side->info->ep_attr->max_msg_size, side->info->tx_attr->inject_size };
		size_t value, len = sizeof(value);

		for (size_t i = 0; i < COUNT(names); i++) {
			CHECK_EQ(fi_setopt(fid, FI_OPT_ENDPOINT, names[i], &(size_t){ limits[i] + 1 }, len), -FI_EINVAL);
			OK(fi_setopt(fid, FI_OPT_ENDPOINT, names[i], &limits[i], len));
			OK(fi_setopt(fid, FI_OPT_ENDPOINT, names[i], &(size_t){ 10 + i }, len));
		}
		OK(fi_enable(side->ep));
		for (size_t i = 0; i < COUNT(names); i++) {
			OK(fi_getopt(fid, FI_OPT_ENDPOINT, names[i], &value, &len));
			CHECK_EQ(value, 10 + i);
			CHECK_EQ(fi_setopt(fid, FI_OPT_ENDPOINT, names[i], &value, len), -FI_EOPBADSTATE);
		}
	}
}

TEST_BOTH(op_flags_are_read_and_changed)
{
	struct pair p = open_pair(OPTS(.tx_bind = FI_SELECTIVE_COMPLETION, .tx_flags = FI_COMPLETION));
	struct fid *fid = &p.a->ep->fid;

	CHECK_EQ(op_flags(p.a->ep, FI_TRANSMIT), FI_COMPLETION);
	CHECK(reports_sends(p, p.a->ep));
	OK(fi_control(fid, FI_SETOPSFLAG, &(uint64_t){ FI_TRANSMIT }));
	CHECK_EQ(op_flags(p.a->ep, FI_TRANSMIT), 0);
	CHECK(!reports_sends(p, p.a->ep));
	OK(fi_control(fid, FI_SETOPSFLAG, &(uint64_t){ FI_RECV | FI_COMPLETION }));
	CHECK_EQ(op_flags(p.a->ep, FI_RECV), FI_COMPLETION);
	CHECK_EQ(op_flags(p.a->ep, FI_TRANSMIT), 0);
	CHECK_EQ(fi_control(fid, FI_GETOPSFLAG, &(uint64_t){ 0 }), -FI_EINVAL);
	CHECK_EQ(fi_control(fid, FI_SETOPSFLAG, &(uint64_t){ FI_TRANSMIT | FI_RECV }), -FI_EINVAL);
}

TEST_BOTH(op_flags_inject_frees_the_buffer_at_once)
{
	struct pair p = open_pair(OPTS(.tx_flags = FI_INJECT));
	uint8_t unregistered[32];

	post_recv(p.b, 0, 64, CTX(1));
	fill(unregistered, 32, 1);
	OK(fi_send(p.a->ep, unregistered, 32, NULL, p.a->peer, CTX(2)));
	fill(unregistered, 32, 2);
	expect_completion(p.a->txcq, CTX(2));
	expect_completion(p.b->rxcq, CTX(1));
	CHECK_FILLED(p.b->buf, 32, 1);
}

TEST_BOTH(alias_has_its_own_flags_and_holds_the_endpoint)
{
	struct pair p = open_pair(OPTS(.tx_bind = FI_SELECTIVE_COMPLETION));
	struct fid_ep *alias = NULL, *second = NULL;

	CHECK_EQ(fi_ep_alias(p.a->ep, &alias, 0), -FI_EINVAL);
	CHECK_EQ(fi_ep_alias(p.a->ep, &alias, FI_TRANSMIT | FI_RECV), -FI_EINVAL);
	OK(fi_ep_alias(p.a->ep, &alias, FI_TRANSMIT | FI_COMPLETION));
	OK(fi_ep_alias(alias, &second, FI_RECV));
	CHECK(reports_sends(p, alias));
	CHECK(!reports_sends(p, p.a->ep));
	OK(fi_control(&alias->fid, FI_SETOPSFLAG, &(uint64_t){ FI_TRANSMIT }));
	CHECK(!reports_sends(p, alias));
	CHECK(reports_sends(p, second));
	CHECK_MEM(name_of(&alias->fid).bytes, name_of(&p.a->ep->fid).bytes, 16);

	OK(fi_recv(second, p.a->buf, 64, p.a->desc, FI_ADDR_UNSPEC, CTX(3)));
	CHECK_EQ(fi_close(&p.a->ep->fid), -FI_EBUSY);
	OK(fi_close(&second->fid));
	OK(fi_close(&alias->fid));
	post_send(p.b, 0, 8, CTX(4));
	expect_completion(p.a->rxcq, CTX(3));
}

/* A handle's first post goes the long way, so each setting gets several. */
TEST_BOTH(default_flags_may_change_between_any_two_sends)
{
	struct pair p = open_pair(OPTS(.tx_bind = FI_SELECTIVE_COMPLETION));

	for (int round = 0; round < 4; round++) {
		bool wanted = round % 2 == 0;

		OK(fi_control(&p.a->ep->fid, FI_SETOPSFLAG,
			      &(uint64_t){ FI_TRANSMIT | (wanted ? FI_COMPLETION : 0) }));
		for (int i = 0; i < 3; i++)
			CHECK_EQ(reports_sends(p, p.a->ep), wanted);
	}
}

/* Unfenced, the send could leave before the read has filled its buffer. */
TEST(fence_orders_a_send_after_a_read)
{
	const size_t len = BUF_SIZE / 2;
	struct pair p = msg_pair(OPTS(.caps = FI_RMA | FI_FENCE));

	for (unsigned seed = 0; seed < 8; seed++) {
		fill(p.b->buf, len, seed);
		post_recv(p.b, len, len, CTX(0));
		OK(rma_with(p.a, p.b, (struct rma){ FI_READ, .len = len, CTX(1) }));
		OK(send_with(p.a, 0, len, CTX(2), FI_FENCE));
		expect_completion(p.a->txcq, CTX(1));
		expect_completion(p.a->txcq, CTX(2));
		expect_completion(p.b->rxcq, CTX(0));
		CHECK_FILLED(p.b->buf + len, len, seed);
	}
}

static struct fid_stx *stx;

static void share_transmits(struct fi_info *hints)
{
	hints->ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
}

static void bind_stx(struct side *side, struct fid_ep *ep)
{
	if (!stx) {
		OK(fi_stx_context(side->domain, side->info->tx_attr, &stx, side));
		OWN(stx);
	}
	OK(fi_ep_bind(ep, &stx->fid, 0));
}

TEST(stx_serves_several_endpoints)
{
	FOR_EACH_TYPE(type) {
		struct opts *sharing = OPTS(.tune = share_transmits, .before_enable = bind_stx);
		bool connected = type == FI_EP_MSG;
		struct side *to = connected ? open_server(OPTS(.srx = true)) : open_dgram(DEFAULTS);
		struct side *from = connected ? open_client(name_of(&to->pep->fid), sharing) :
						open_side(FI_EP_DGRAM, sharing);
		struct fid_ep *eps[3];

		CHECK_GE(from->info->domain_attr->max_ep_stx_ctx, COUNT(eps));
		stx = NULL;
		for (size_t j = 0; j < COUNT(eps); j++)
			eps[j] = connected ? connect_sides(from, to, NULL).client :
					     enabled_ep(from, from->info, NULL);
		if (!connected)
			from->peer = insert(from, name_of(&to->ep->fid));
		for (size_t j = 0; j < COUNT(eps); j++) {
			CHECK_EQ(fi_close(&stx->fid), -FI_EBUSY);
			from->ep = eps[j];
			transfer(from, to, 100);
			CLOSE(eps[j]);
		}
		CLOSE(stx);
	}
}

TEST(passive_endpoint_lends_its_address)
{
	struct side *server = open_server(DEFAULTS);
	struct side *client = open_client(name_of(&server->pep->fid), DEFAULTS);
	struct sockaddr_in wanted = *(struct sockaddr_in *)server->info->src_addr;
	struct fid_pep *pep;

	wanted.sin_port = htons(free_port());
	OK(fi_passive_ep(client->fabric, client->info, &pep, NULL));
	OK(fi_setname(&pep->fid, &wanted, sizeof(wanted)));
	client->info->handle = &pep->fid;
	struct link link = connect_sides(client, server, NULL);

	OK(fi_close(&pep->fid));
	CHECK_MEM(name_of(&link.client->fid).bytes, &wanted, 8);
	CHECK_MEM(peer_name(link.server).bytes, &wanted, 8);
	transfer(client, server, 100);
}

static uint32_t tclass;

static void classify(struct fi_info *hints)
{
	hints->tx_attr->tclass = hints->domain_attr->tclass = tclass;
}

TEST(traffic_classes_are_kept_and_carry_data)
{
	const uint32_t classes[] = { fi_tc_dscp_set(46), FI_TC_LOW_LATENCY, FI_TC_BULK_DATA };

	for (size_t i = 0; i < 2 * COUNT(classes); i++) {
		uint64_t options = on_sim() ? simnic()->calls(SIMNIC_rdma_set_option) : 0;

		tclass = classes[i / 2];
		struct pair p = pair_of(type_of_row(i), OPTS(.tune = classify));

		CHECK_EQ(p.a->info->tx_attr->tclass, tclass);
		transfer(p.a, p.b, 100);
		transfer(p.b, p.a, 100);
		if (on_sim() && !i)
			CHECK_GE(simnic()->calls(SIMNIC_rdma_set_option), options + 1);
	}
}

static void by_gid(struct fi_info *hints)
{
	hints->addr_format = FI_SOCKADDR_IB;
}

TEST(sockaddr_ib_connects_with_data, .profile = "ib")
{
	struct opts *opts = OPTS(.tune = by_gid);
	struct side *server = open_side_on(get_info(hints_for(FI_EP_MSG, opts), NULL, NULL, 0), opts);

	OK(fi_passive_ep(server->fabric, server->info, &server->pep, NULL));
	OWN(server->pep);
	OK(fi_pep_bind(server->pep, &server->eq->fid, 0));
	OK(fi_listen(server->pep));
	struct name name = name_of(&server->pep->fid);
	struct side *client = open_client(name, opts);

	CHECK_EQ(name.len, sizeof(struct sockaddr_ib));
	CHECK_EQ(((struct sockaddr_ib *)name.bytes)->sib_family, AF_IB);
	OK(fi_connect(enabled_ep(client, client->info, NULL), name.bytes, "hello", 6));
	struct event request = expect_event_driving(server->eq, FI_CONNREQ, &server->pep->fid, client->eq);

	CHECK_EQ(request.info->addr_format, FI_SOCKADDR_IB);
	CHECK_EQ(request.data_len, 6);
	CHECK_MEM(request.data, "hello", 6);
	OK(fi_accept(enabled_ep(server, request.info, NULL), NULL, 0));
	expect_event_driving(client->eq, FI_CONNECTED, &client->ep->fid, server->eq);
	expect_event(server->eq, FI_CONNECTED, &server->ep->fid);
	transfer(client, server, 100);
}
