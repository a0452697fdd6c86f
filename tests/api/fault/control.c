/* fi_domain(3): control calls are thread safe at every level, so they may overlap a CQ's reader. */
#include <sched.h>

#include "traffic.h"

#define VICTIMS 12
#define RECEIVES 8

static struct pair p;
static struct fid_ep *victims[VICTIMS];
static struct fid_cntr *received;
static _Atomic bool reading;

static struct fid_ep *another_endpoint(void)
{
	return p.b->pep ? connect_sides(p.a, p.b, NULL).server : enabled_ep(p.b, p.b->info, NULL);
}

/* Makes control calls only. Every way to end a victim cancels its receives. */
static void *end_victims(void *unused)
{
	struct fid *fid;

	while (!reading)
		sched_yield();
	for (int i = 0; i < VICTIMS; i++) {
		struct fid_ep *passing = enabled_ep(p.b, p.b->info, NULL);

		if (p.b->pep && i % 2)
			OK(fi_shutdown(victims[i], 0));
		CLOSE(victims[i]);
		while (poll_notice(p.a->eq, &fid) || poll_notice(p.b->eq, &fid))
			continue;
		CLOSE(passing);
	}
	return unused;
}

static pthread_t start_ending(struct pair pair)
{
	p = pair;
	reading = false;
	for (int i = 0; i < VICTIMS; i++) {
		victims[i] = another_endpoint();
		for (int j = 0; j < RECEIVES; j++)
			OK(fi_recv(victims[i], p.b->buf, 8, p.b->desc, 0, CTX(i * RECEIVES + j)));
	}
	return start_thread(end_victims, NULL);
}

static void count_receives(struct side *side, struct fid_ep *ep)
{
	(void)side;
	OK(fi_ep_bind(ep, &received->fid, FI_RECV));
}

#define UNLOCKED(...) \
	OPTS(.threading = FI_THREAD_DOMAIN, .one_cq = true, .tx_size = 16, .rx_size = 16, __VA_ARGS__)

TEST_BOTH(control_calls_lose_nothing_under_a_reader, .tags = HEAVY)
{
	for (int round = 0; round < (on_sim() ? 20 : 2); round++) {
		pthread_t ender = start_ending(open_pair(UNLOCKED()));
		int64_t deadline = now_ms() + PATIENCE_MS;
		int cancelled = 0, in_flight = 0;

		/* The first endpoint of the CQ carries traffic all the while. */
		for (reading = true; cancelled < VICTIMS * RECEIVES || in_flight;) {
			struct fi_cq_err_entry outcome;

			if (!in_flight) {
				post_recv(p.b, 8, 8, p.b);
				POST(fi_inject(p.a->ep, "traffic", 8, p.a->peer));
				in_flight++;
			}
			if (!poll_outcome(p.b->rxcq, &outcome)) {
				CHECK_LE(now_ms(), deadline);
			} else if (outcome.err) {
				CHECK_EQ(outcome.err, FI_ECANCELED);
				CHECK_EQ(outcome.op_context, CTX(cancelled++));
			} else {
				CHECK_EQ(outcome.op_context, p.b);
				in_flight--;
			}
		}
		join_thread(ender);
		CHECK_EQ(fi_cq_read(p.b->rxcq, NULL, 0), -FI_EAGAIN);
		close_all();
	}
}

TEST_BOTH(control_calls_wake_a_sleeping_reader)
{
	pthread_t ender = start_ending(open_pair(UNLOCKED(.wait = FI_WAIT_UNSPEC)));
	struct fi_cq_data_entry entry;

	reading = true;
	for (int i = 0; i < VICTIMS * RECEIVES; i++) {
		CHECK_EQ(fi_cq_sread(p.b->rxcq, &entry, 1, NULL, PATIENCE_MS), -FI_EAVAIL);
		expect_cq_error(p.b->rxcq, CTX(i), FI_ECANCELED);
	}
	join_thread(ender);
}

TEST_BOTH(control_calls_lose_nothing_under_a_counters_reader, .tags = HEAVY)
{
	for (int round = 0; round < (on_sim() ? 10 : 1); round++) {
		struct pair pair = open_pair(UNLOCKED());
		uint64_t sent = 0;

		received = open_cntr(pair.b, FI_WAIT_NONE);
		pair.b->opts.before_enable = count_receives;
		pthread_t ender = start_ending(pair);
		int64_t deadline = now_ms() + PATIENCE_MS;

		for (reading = true; fi_cntr_readerr(received) < VICTIMS * RECEIVES; sent++) {
			OK(fi_cntr_add(received, 1));
			CHECK_LE(now_ms(), deadline);
		}
		join_thread(ender);
		CHECK_EQ(fi_cntr_read(received), sent);
		CHECK_EQ(fi_cntr_readerr(received), VICTIMS * RECEIVES);
		expect_outcomes(p.b->rxcq, 0, VICTIMS * RECEIVES);
		close_all();
	}
}
