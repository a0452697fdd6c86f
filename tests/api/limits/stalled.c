/* Closing connections whose peers take nothing waits once, however many there are. */
#include "traffic.h"

#define STALLED 40
/* One wait is 2 s. The rest is room for a busy machine, and less than 0.2 s for each peer. */
#define BOUND_MS 7000

static void stall(struct side *side, struct fid_ep *ep)
{
	OK(fi_send(ep, side->buf, 8, side->desc, 0, CTX(1)));
	OK(fi_inject(ep, "stalled", 8, 0));
}

static void expect_given_up(struct side *side)
{
	expect_cq_error(side->txcq, CTX(1), FI_ECANCELED);
	CHECK_EQ(expect_cq_error(side->txcq, NULL, FI_ECANCELED).flags, FI_MSG | FI_SEND);
}

TEST(close_of_many_stalled_connections_waits_once, .tags = HEAVY, .needs = DEV_RNR_RETRY)
{
	struct pair healthy = msg_pair(OPTS(.tx_size = 8, .rx_size = 8));
	struct fid_ep *eps[STALLED];

	for (int i = 0; i < STALLED; i++)
		eps[i] = connect_sides(healthy.a, healthy.b, NULL).client;
	for (int i = 0; i < STALLED; i++)
		stall(healthy.a, eps[i]);
	int64_t started = now_ms();

	for (int i = 0; i < STALLED; i++) {
		if (i % 2)
			OK(fi_shutdown(eps[i], 0));
		CLOSE(eps[i]);
	}
	CHECK_LE(now_ms() - started, BOUND_MS);

	/* A peer that does take its messages still gets them. */
	fill(healthy.a->buf, BUF_SIZE, 1);
	post_recv(healthy.b, 0, BUF_SIZE, CTX(2));
	post_send(healthy.a, 0, BUF_SIZE, CTX(3));
	CLOSE(healthy.a->ep);
	for (int i = 0; i < STALLED; i++)
		expect_given_up(healthy.a);
	expect_completion(healthy.a->txcq, CTX(3));
	expect_completion(healthy.b->rxcq, CTX(2));
	CHECK_FILLED(healthy.b->buf, BUF_SIZE, 1);
}

/* Many servers give each client a domain. */
TEST(close_of_stalled_connections_in_many_domains_waits_once, .tags = HEAVY, .needs = DEV_RNR_RETRY)
{
	struct side *server = open_server(OPTS(.tx_size = 8, .rx_size = 8)), *clients[6];

	for (size_t i = 0; i < COUNT(clients); i++) {
		clients[i] = open_client(name_of(&server->pep->fid), &server->opts);
		stall(clients[i], connect_sides(clients[i], server, NULL).client);
	}
	int64_t started = now_ms();

	for (size_t i = 0; i < COUNT(clients); i++) {
		CLOSE(clients[i]->ep);
		expect_given_up(clients[i]);
	}
	CHECK_LE(now_ms() - started, BOUND_MS);
}
