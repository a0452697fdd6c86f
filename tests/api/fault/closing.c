/* Closing an endpoint, or the process, with work still under way. */
#include "traffic.h"

TEST(close_delivers_the_last_sends)
{
	enum how { INJECTED, UNREPORTED, REPORTED, HOWS };

	for (int row = 0; row < 2 * HOWS; row++) {
		struct pair p = pair_of(type_of_row(row), OPTS(.tx_bind = FI_SELECTIVE_COMPLETION));
		size_t len = row / 2 == INJECTED ? 8 : 1000;

		fill(p.a->buf, len, row);
		for (int i = 0; i < 21; i++)
			post_recv(p.b, 1024 * i, 1024, CTX(i));
		for (int i = 0; i < 21; i++)
			OK(row / 2 == INJECTED ? fi_inject(p.a->ep, p.a->buf, len, p.a->peer) :
						 send_with(p.a, 0, len, CTX(i), row / 2 == REPORTED ? FI_COMPLETION : 0));
		CLOSE(p.a->ep);
		for (int i = 0; i < 21; i++) {
			expect_completion(p.b->rxcq, CTX(i));
			CHECK_FILLED(p.b->buf + 1024 * i, len, row);
			if (row / 2 == REPORTED)
				expect_completion(p.a->txcq, CTX(i));
		}
		expect_no_completion(p.a->txcq);
	}
}

static void *receive_late(void *side)
{
	sleep_ms(100);
	post_recv(side, 0, 8, CTX(1));
	return NULL;
}

TEST(close_waits_for_a_slow_receiver, .needs = DEV_RNR_RETRY)
{
	struct pair p = msg_pair(DEFAULTS);
	pthread_t thread;

	OK(fi_inject(p.a->ep, "goodbye", 8, 0));
	thread = start_thread(receive_late, p.b);
	CLOSE(p.a->ep);
	join_thread(thread);
	expect_completion(p.b->rxcq, CTX(1));
	CHECK_MEM(p.b->buf, "goodbye", 8);
}

TEST(close_gives_up_on_a_peer_that_never_receives, .tags = HEAVY, .needs = DEV_RNR_RETRY)
{
	struct pair p = msg_pair(OPTS(.tx_size = 8));
	int accepted = 0;

	while (!send_with(p.a, 0, 8, CTX(accepted), 0))
		accepted++;
	CHECK_GE(accepted, 8);
	int64_t started = now_ms();

	CLOSE(p.a->ep);
	CHECK_LE(now_ms() - started, PATIENCE_MS);
	for (int i = 0; i < accepted; i++)
		expect_cq_error(p.a->txcq, CTX(i), FI_ECANCELED);
	expect_no_completion(p.a->txcq);
}

/* mlx5, and so the simulated NIC, drops the completions of a QP that is destroyed. */
TEST(close_keeps_unread_completions)
{
	for (size_t i = 0; i < 2 * EP_TYPES; i++) {
		bool shared = shared_if(i / 2);
		struct pair p = pair_of(type_of_row(i), OPTS(.srx = shared));

		for (int j = 0; j < 15; j++)
			post_recv(p.b, 8 * j, 8, CTX(j));
		for (int j = 0; j < 10; j++)
			post_send(p.a, 0, 8, CTX(j));
		CLOSE(p.a->ep);
		sleep_ms(on_sim() ? 0 : 100);
		CLOSE(p.b->ep);
		for (int j = 0; j < 10; j++) {
			expect_completion(p.a->txcq, CTX(j));
			CHECK_EQ(expect_completion(p.b->rxcq, CTX(j)).len, 8);
		}
		/* A shared context keeps its buffers for other endpoints. */
		for (int j = 10; j < 15 && !shared; j++)
			CHECK_EQ(expect_cq_error(p.b->rxcq, CTX(j), FI_ECANCELED).flags, FI_MSG | FI_RECV);
		expect_no_completion(p.b->rxcq);
	}
}

TEST(close_cancels_receives_of_an_endpoint_never_connected)
{
	struct side *side = open_side(FI_EP_MSG, DEFAULTS);

	enabled_ep(side, side->info, NULL);
	post_recv(side, 0, 8, CTX(1));
	CHECK_EQ(fi_shutdown(side->ep, 0), -FI_ENOTCONN);
	expect_no_completion(side->rxcq);
	CLOSE(side->ep);
	expect_cq_error(side->rxcq, CTX(1), FI_ECANCELED);
	expect_no_completion(side->rxcq);
}

TEST(close_of_an_address_spares_sends_already_accepted)
{
	struct pair p = dgram_pair(DEFAULTS);

	post_recv(p.b, 0, 8, CTX(1));
	OK(send_with(p.a, 0, 8, CTX(2), FI_MORE));
	OK(fi_av_remove(p.a->av, &p.a->peer, 1, 0));
	expect_completion(p.a->txcq, CTX(2));
	expect_completion(p.b->rxcq, CTX(1));
}

static void *wait_for_ever(void *cq)
{
	struct fi_cq_data_entry entry;

	fi_cq_sread(cq, &entry, 1, NULL, -1);
	return NULL;
}

static void exit_in_the_middle(struct peer parent)
{
	struct pair p = msg_pair(OPTS(.wait = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE));

	open_dgram(OPTS(.service = "4711"));
	post_recv(p.a, 0, 8, CTX(1));
	post_send(p.a, 0, 8, CTX(2));
	start_connect(p.a, NULL);
	start_thread(wait_for_ever, p.a->rxcq);
	sleep_ms(50);
	meet(parent);
	exit(0);
}

TEST(close_nothing_and_exit, .tags = HEAVY)
{
	/* The second process shows that the first left no service or port behind. */
	for (int i = 0; i < 2; i++) {
		struct peer child = spawn(exit_in_the_middle);

		meet(child);
		join(child);
	}
}
