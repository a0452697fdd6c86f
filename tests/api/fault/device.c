/* A device that fails or vanishes, and one that is strict about its send queue. */
#include "traffic.h"

#define IN_FLIGHT 5

/* The peer posts no receives, so on a connection the sends stay outstanding too. */
static struct pair busy_pair(enum fi_ep_type type)
{
	struct pair p = pair_of(type, OPTS(.wait = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE));

	for (int i = 0; i < IN_FLIGHT; i++) {
		post_recv(p.a, 0, 8, CTX(i));
		post_send(p.a, 0, 8, CTX(i));
	}
	return p;
}

static void expect_end_of_connection(struct side *side)
{
	struct fid *fid;
	int notice;

	EVENTUALLY((notice = poll_notice(side->eq, &fid)) && fid == &side->ep->fid);
	CHECK(notice < 0 || notice == FI_SHUTDOWN);
	sleep_ms(30);
	while (poll_notice(side->eq, &fid))
		CHECK_NE(fid, &side->ep->fid);
}

/* Whether refused or failed, a later send must not be left to wait or to be retried. */
static void expect_everything_back(struct side *side)
{
	ssize_t posted = send_with(side, 0, 8, CTX(IN_FLIGHT), 0);

	CHECK_NE(posted, -FI_EAGAIN);
	expect_outcomes(side->txcq, 0, IN_FLIGHT + !posted);
	expect_outcomes(side->rxcq, 0, IN_FLIGHT);
	CLOSE(side->ep);
	expect_no_completion(side->txcq);
	expect_no_completion(side->rxcq);
}

TEST(device_port_down_ends_connections_and_only_pauses_datagrams, .tags = SIM)
{
	struct pair datagrams = dgram_pair(DEFAULTS);

	simnic()->hold_delivery(true);
	struct pair connected = busy_pair(FI_EP_MSG);

	simnic()->set_port(1, false);
	simnic()->hold_delivery(false);
	await_cq_error(connected.a->txcq);
	expect_end_of_connection(connected.a);
	expect_everything_back(connected.a);
	post_send(datagrams.a, 0, 8, CTX(1));
	expect_outcomes(datagrams.a->txcq, 1, 1);

	simnic()->set_port(1, true);
	transfer(datagrams.a, datagrams.b, 100);
	connected = msg_pair(DEFAULTS);
	transfer(connected.a, connected.b, 100);
}

TEST(device_drops_connections_from_either_side, .tags = SIM, .needs = DEV_RNR_RETRY)
{
	for (int passive = 0; passive < 2; passive++) {
		struct pair p = busy_pair(FI_EP_MSG);

		simnic()->drop_connections(passive);
		expect_one_shutdown(p.a);
		expect_one_shutdown(p.b);
		expect_everything_back(p.a);
	}
}

static void *sleep_until_error(void *cq)
{
	struct fi_cq_data_entry entry;

	CHECK_EQ(fi_cq_sread(cq, &entry, 1, NULL, PATIENCE_MS), -FI_EAVAIL);
	return NULL;
}

TEST(device_fatal_error_wakes_waiters_and_returns_everything, .tags = SIM, .needs = DEV_RNR_RETRY)
{
	struct pair connected = busy_pair(FI_EP_MSG), datagrams = busy_pair(FI_EP_DGRAM);
	struct fid_domain *domain;
	struct fid_mr *mr;
	pthread_t waiter;

	waiter = start_thread(sleep_until_error, datagrams.a->rxcq);
	sleep_ms(50);
	simnic()->device_fatal();
	join_thread(waiter);
	expect_end_of_connection(connected.a);
	expect_everything_back(connected.a);
	expect_everything_back(datagrams.a);
	CHECK_LE(fi_domain(datagrams.a->fabric, datagrams.a->info, &domain, NULL), -1);
	CHECK_LE(fi_mr_reg(datagrams.a->domain, &mr, sizeof(mr), ANY_ACCESS, 0, 0, 0, &mr, NULL), -1);
}

static void lose_the_device(struct peer parent)
{
	struct pair connected = busy_pair(FI_EP_MSG), datagrams = busy_pair(FI_EP_DGRAM);

	meet(parent);
	expect_end_of_connection(connected.a);
	expect_everything_back(connected.a);
	CLOSE(datagrams.a->ep);
	expect_outcomes(datagrams.a->txcq, 0, IN_FLIGHT);
	expect_outcomes(datagrams.a->rxcq, 0, IN_FLIGHT);
}

/* The kernel holds the deletion until the last user of the device has gone. */
TEST(device_deleted_under_live_endpoints, .tags = RXE | LAST, .needs = DEV_RNR_RETRY)
{
	struct peer user = spawn(lose_the_device);

	meet(user);
	shell("rdma link delete rxe0 && rdma link add rxe0 type rxe netdev $RUSTVERBS_TEST_NETDEV");
	join(user);
}

/* Odd depths and more messages than 16 bits count, with reported sends far between. */
TEST(queue_slots_are_reclaimed_as_indices_wrap, .tags = SIM | HEAVY)
{
	static const size_t depths[] = { 1, 2, 3, 7, 16, 17, 100 };

	for (size_t row = 0; row < COUNT(depths) * EP_TYPES; row++) {
		size_t depth = depths[row / 2];
		struct pair p = pair_of(type_of_row(row), OPTS(.tx_size = depth, .rx_size = depth,
								.tx_bind = FI_SELECTIVE_COMPLETION));

		note("depth %zu", depth);
		for (uint64_t i = 0; i < 70000; i++) {
			post_recv(p.b, 0, 8, CTX(i));
			memcpy(p.a->buf, &i, 8);
			/* Everything before has been delivered, so a full queue is no excuse. */
			OK(i % 3 ? fi_inject(p.a->ep, &i, 8, p.a->peer) :
				   send_with(p.a, 0, 8, CTX(i), i % 999 ? 0 : FI_COMPLETION));
			expect_completion(p.b->rxcq, CTX(i));
			CHECK_MEM(p.b->buf, &i, 8);
			if (!(i % 999))
				expect_completion(p.a->txcq, CTX(i));
		}
		expect_no_completion(p.a->txcq);
	}
}

TEST_BOTH(queue_takes_its_whole_depth_and_recovers_from_full, .tags = SIM, .needs = DEV_ACKNOWLEDGEMENTS)
{
	struct pair p = open_pair(OPTS(.tx_size = 40));

	/* Each round starts with a different number of delivered but unsignalled sends. */
	for (int round = 0; round < 40; round++) {
		int accepted = 0;

		for (int i = 0; i < 200; i++)
			post_recv(p.b, 0, 8, CTX(i));
		simnic()->hold_delivery(true);
		while (accepted < 200 && !fi_inject(p.a->ep, "payload", 8, p.a->peer))
			accepted++;
		CHECK_GE(accepted, round ? 1 : 40);
		CHECK_EQ(fi_inject(p.a->ep, "payload", 8, p.a->peer), -FI_EAGAIN);
		simnic()->hold_delivery(false);
		for (; accepted < 200; accepted++)
			OK(fi_inject(p.a->ep, "payload", 8, p.a->peer));
		expect_outcomes(p.b->rxcq, 0, 200);
	}
}

TEST(queue_reports_a_refused_chain_after_what_completed, .tags = SIM)
{
	struct pair p = msg_pair(DEFAULTS);

	post_recv(p.b, 0, 8, CTX(0));
	post_send(p.a, 0, 8, CTX(1));
	OK(send_with(p.a, 0, 8, CTX(2), FI_MORE));
	simnic()->fail_nth(SIMNIC_ibv_post_send, 1, ENOMEM);
	expect_completion(p.a->txcq, CTX(1));
	expect_cq_error(p.a->txcq, CTX(2), FI_ENOMEM);
}
