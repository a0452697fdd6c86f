/* One end on the stock verbs provider and the other on this one, each way round. */
#include "traffic.h"

#define BOTH_PROVIDERS "FI_PROVIDER=verbs,rustverbs"
#define MIXED(...) .tags = HEAVY, .env = { BOTH_PROVIDERS, __VA_ARGS__ }
/* Stock's default is the link-local GID, and index 1 is the IPv4 address on both rigs. */
#define SAME_FAMILY "FI_VERBS_GID_IDX=1"

static const char *const providers[] = { "rustverbs", "verbs" };

static const struct opts *on(int provider, struct opts *opts)
{
	opts->provider = providers[provider];
	return opts;
}

static struct event request_with(struct side *client, struct side *server, size_t len)
{
	fill(client->buf, len, 1);
	OK(fi_connect(enabled_ep(client, client->info, NULL), client->info->dest_addr, client->buf, len));
	struct event request =
		expect_event_driving(server->eq, FI_CONNREQ, &server->pep->fid, client->eq);

	CHECK_EQ(request.data_len, len);
	CHECK_FILLED(request.data, len, 1);
	fill(server->buf, len, 2);
	return request;
}

static void accept_with(struct side *client, struct side *server, size_t len)
{
	struct event event = request_with(client, server, len);

	OK(fi_accept(enabled_ep(server, event.info, NULL), server->buf, len));
	event = expect_event_driving(client->eq, FI_CONNECTED, &client->ep->fid, server->eq);
	CHECK_EQ(event.data_len, len);
	CHECK_FILLED(event.data, len, 2);
	expect_event(server->eq, FI_CONNECTED, &server->ep->fid);
	OK(fi_shutdown(client->ep, 0));
	expect_event(server->eq, FI_SHUTDOWN, &server->ep->fid);
}

static void reject_with(struct side *client, struct side *server, size_t len)
{
	OK(fi_reject(server->pep, request_with(client, server, len).info->handle, server->buf, len));
	struct fi_eq_err_entry error = expect_eq_error(client->eq, &client->ep->fid, server->eq);

	CHECK_EQ(error.err, FI_ECONNREFUSED);
	CHECK_EQ(error.err_data_size, len);
	CHECK_FILLED(error.err_data, len, 2);
}

static void answer_with_data(int serving, void (*answer)(struct side *, struct side *, size_t))
{
	static const size_t lens[] = { 1, 24, 55 };

	for (size_t i = 0; i < COUNT(lens); i++) {
		struct side *server = open_server(on(serving, OPTS(0)));

		note("%s serves %zu bytes", providers[serving], lens[i]);
		answer(open_client(name_of(&server->pep->fid), on(!serving, OPTS(0))), server, lens[i]);
	}
}

TEST(mixed_accept_with_data, MIXED())
{
	answer_with_data(0, accept_with);
	answer_with_data(1, accept_with);
}

TEST(mixed_reject_with_data, MIXED())
{
	answer_with_data(0, reject_with);
}

/* Stock leaks the identifier of a request that it rejects, which the simulated NIC forbids. */
TEST(mixed_rejected_by_stock_with_data, .tags = RXE, .env = { BOTH_PROVIDERS })
{
	answer_with_data(1, reject_with);
}

static void send_and_access(struct side *from, struct side *to)
{
	struct rma rma = { FI_WRITE, 100, 5000, CTX(2), FI_COMPLETION | FI_REMOTE_CQ_DATA,
			   .data = 0xa1b2c3d4 };

	transfer(from, to, 0);
	transfer(from, to, 40);
	transfer(from, to, BUF_SIZE);

	post_recv(to, 0, 8, CTX(1));
	OK(fi_injectdata(from->ep, "payload", 8, 0x01020304, 0));
	CHECK_EQ(expect_completion(to->rxcq, CTX(1)).data, 0x01020304);
	CHECK_MEM(to->buf, "payload", 8);

	fill(from->buf + rma.at, rma.len, 3);
	post_recv(to, 0, 8, CTX(3));
	OK(rma_with(from, to, rma));
	expect_completion(from->txcq, CTX(2));
	struct fi_cq_tagged_entry notice = next_completion(to->rxcq);

	CHECK_FLAGS(notice.flags, FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	CHECK_EQ(notice.data, rma.data);
	CHECK_FILLED(to->buf + rma.at, rma.len, 3);

	fill(to->buf + rma.at, rma.len, 4);
	rma.op = FI_READ;
	rma.flags = FI_COMPLETION;
	OK(rma_with(from, to, rma));
	expect_completion(from->txcq, CTX(2));
	CHECK_FILLED(from->buf + rma.at, rma.len, 4);
}

TEST(mixed_messages_rma_and_cq_data, MIXED(), .needs = DEV_IMMEDIATE_DATA)
{
	for (int serving = 0; serving < 2; serving++) {
		struct pair p = msg_pair_of(on(!serving, OPTS(.caps = FI_RMA)),
					    on(serving, OPTS(.caps = FI_RMA)));

		CHECK_STR(p.b->info->fabric_attr->prov_name, providers[serving]);
		CHECK_STR(p.a->info->fabric_attr->name, p.b->info->fabric_attr->name);
		CHECK_STR(p.a->info->domain_attr->name, p.b->info->domain_attr->name);
		send_and_access(p.a, p.b);
		send_and_access(p.b, p.a);
	}
}

TEST(mixed_datagrams_by_address, MIXED(SAME_FAMILY))
{
	struct side *stock = open_dgram(on(1, OPTS(.mode = FI_MSG_PREFIX)));

	for (int prefixed = 0; prefixed < 2; prefixed++) {
		struct side *ours = open_dgram(on(0, OPTS(.mode = prefixed ? FI_MSG_PREFIX : 0)));

		ours->peer = insert(ours, name_of(&stock->ep->fid));
		stock->peer = insert(stock, name_of(&ours->ep->fid));
		for (size_t len = 1; len <= 1024; len *= 32) {
			transfer(ours, stock, len);
			transfer(stock, ours, len);
		}
	}
}

/* Whichever provider opens a service first holds the name server's port. */
static void by_service(int first)
{
	static const char *const services[] = { "4711", "4712" };
	struct side *sides[2];

	for (int i = 0; i < 2; i++)
		sides[i] = open_dgram(on(first ^ i, OPTS(.mode = FI_MSG_PREFIX, .service = services[i])));
	for (int i = 0; i < 2; i++) {
		struct fi_info *info, *hints = hints_for(FI_EP_DGRAM, &sides[i]->opts);

		EVENTUALLY(!fi_getinfo(API_VERSION, test_addr(), services[!i], 0, hints, &info));
		CHECK_EQ(fi_av_insert(sides[i]->av, own_info(info)->dest_addr, 1, &sides[i]->peer, 0, NULL), 1);
		transfer(sides[i], sides[!i], 100);
	}
}

TEST(mixed_datagrams_by_our_name_server, MIXED(SAME_FAMILY))
{
	by_service(0);
}

TEST(mixed_datagrams_by_stocks_name_server, MIXED(SAME_FAMILY))
{
	by_service(1);
}

TEST(mixed_gid_families_are_refused, MIXED())
{
	struct side *ours = open_dgram(on(0, OPTS(0)));
	struct side *stock = open_dgram(on(1, OPTS(.mode = FI_MSG_PREFIX)));
	fi_addr_t addr = 0;

	CHECK_EQ(fi_av_insert(ours->av, name_of(&stock->ep->fid).bytes, 1, &addr, 0, NULL), 0);
	CHECK_EQ(addr, FI_ADDR_NOTAVAIL);
	CHECK_LOG("rustverbs", "GID_IDX");
}
