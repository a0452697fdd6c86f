/* Threads that post, read, open and close at once under FI_THREAD_SAFE. */
#include <sched.h>

#include "traffic.h"

#define THREADS 4
#define CREDITS 32
#define MOST_MESSAGES 40000

static void run_threads(void *(*body)(void *))
{
	pthread_t threads[THREADS];

	for (intptr_t i = 0; i < THREADS; i++)
		threads[i] = start_thread(body, (void *)i);
	for (int i = 0; i < THREADS; i++)
		join_thread(threads[i]);
}

static struct pair p;
static struct traffic {
	int total;
	_Atomic int claimed, sent, received;
	_Atomic char send_seen[MOST_MESSAGES], payload_seen[MOST_MESSAGES];
} traffic;

static void reap_sends(void)
{
	struct fi_cq_data_entry entries[4];
	ssize_t count = fi_cq_read(p.a->txcq, entries, COUNT(entries));

	CHECK(count > 0 || count == -FI_EAGAIN);
	for (ssize_t i = 0; i < count; i++, traffic.sent++)
		CHECK(!traffic.send_seen[(uintptr_t)entries[i].op_context]++);
}

static void reap_receives(bool sleeping)
{
	struct fi_cq_data_entry entries[4];
	ssize_t count = sleeping ? fi_cq_sread(p.b->rxcq, entries, COUNT(entries), NULL, 1) :
				   fi_cq_read(p.b->rxcq, entries, COUNT(entries));

	CHECK(count > 0 || count == -FI_EAGAIN);
	for (ssize_t i = 0; i < count; i++, traffic.received++) {
		uint32_t *slot = entries[i].op_context;

		CHECK(!traffic.payload_seen[*slot]++);
		post_recv(p.b, (uint8_t *)slot - p.b->buf, 4, slot);
	}
}

/* Plain sends take a path of their own, which must not overtake another thread's chain. */
static ssize_t send_number(int number)
{
	void *context = (void *)(uintptr_t)number;
	struct fi_msg msg = { &(struct iovec){ &number, 4 }, NULL, 1, p.a->peer, context, 0 };

	return number % 2 ? fi_sendmsg(p.a->ep, &msg, FI_INJECT | FI_MORE) :
			    fi_send(p.a->ep, &number, 4, NULL, p.a->peer, context);
}

/* A message is claimed only while a receive awaits it, so that no datagram is dropped. */
static void *post_and_read(void *id)
{
	while (traffic.sent < traffic.total || traffic.received < traffic.total) {
		int number = traffic.claimed;

		if (number < traffic.total && number < traffic.received + CREDITS &&
		    __atomic_compare_exchange_n(&traffic.claimed, &number, number + 1, false, __ATOMIC_SEQ_CST,
						__ATOMIC_SEQ_CST)) {
			POST(send_number(number));
		} else {
			sched_yield();
		}
		reap_sends();
		reap_receives(!id);
	}
	return NULL;
}

TEST(threads_post_and_read_on_the_same_objects, .tags = HEAVY)
{
	for (size_t i = 0; i < 2 * EP_TYPES; i++) {
		p = pair_of(type_of_row(i), OPTS(.threading = FI_THREAD_SAFE, .srx = shared_if(i / 2), .tx_size = 16,
						  .wait = FI_WAIT_UNSPEC));
		traffic = (struct traffic){ .total = on_sim() ? MOST_MESSAGES : 2000 };
		for (int j = 0; j < CREDITS; j++)
			post_recv(p.b, 4 * j, 4, p.b->buf + 4 * j);
		run_threads(post_and_read);
		expect_no_completion(p.a->txcq);
		expect_no_completion(p.b->rxcq);
	}
}

static _Atomic int opened, cancelled;

static void reap_cancellations(void)
{
	struct fi_cq_err_entry error = { 0 };

	CHECK_LE(fi_cq_read(p.a->rxcq, &error, 1), -1);
	while (fi_cq_readerr(p.a->rxcq, &error, 0) == 1) {
		CHECK(error.err == FI_ECANCELED && error.op_context == CTX(1));
		error.err_data_size = 0;
		cancelled++;
	}
}

static void *open_and_close(void *id)
{
	(void)id;
	for (int i = 0; i < (on_sim() ? 300 : 25); i++, opened++) {
		struct fid_mr *mr = register_memory(p.a, p.a->buf + i, 64, FI_RECV);
		struct fid_ep *ep = enabled_ep(p.a, p.a->info, NULL);

		OK(fi_recv(ep, p.a->buf + i, 64, fi_mr_desc(mr), FI_ADDR_UNSPEC, CTX(1)));
		reap_cancellations();
		CLOSE(ep);
		CLOSE(mr);
	}
	return NULL;
}

TEST_BOTH(threads_open_and_close_endpoints_on_one_cq, .tags = HEAVY)
{
	p = open_pair(OPTS(.threading = FI_THREAD_SAFE, .cq_size = 8, .one_cq = true));
	run_threads(open_and_close);
	reap_cancellations();
	CHECK_EQ(cancelled, opened);
	transfer(p.a, p.b, 100);
}

static void *open_everything(void *id)
{
	struct pair own = pair_of(type_of_row((intptr_t)id), OPTS(.threading = FI_THREAD_DOMAIN));

	transfer(own.a, own.b, 100);
	return NULL;
}

TEST(threads_race_to_the_first_call)
{
	run_threads(open_everything);
}

static void *notice_the_end(void *unused)
{
	OK(fi_shutdown(p.b->ep, 0));
	expect_event(p.a->eq, FI_SHUTDOWN, &p.a->ep->fid);
	return unused;
}

/* The EQ may be read by a second thread at any threading level, as rxm does. */
TEST(threads_end_a_connection_under_posts, .tags = HEAVY, .needs = DEV_RNR_RETRY)
{
	for (int round = 0; round < (on_sim() ? 200 : 20); round++) {
		int sends = 0, receives = 0;

		p = msg_pair(OPTS(.threading = round % 2 ? FI_THREAD_SAFE : FI_THREAD_DOMAIN));
		pthread_t reader = start_thread(notice_the_end, NULL);

		for (int i = 0; i < 300; i++) {
			sends += !fi_send(p.a->ep, p.a->buf, 8, p.a->desc, 0, CTX(sends));
			receives += !fi_recv(p.a->ep, p.a->buf, 8, p.a->desc, 0, CTX(receives));
			if (i % 16 == round % 16)
				sched_yield();
		}
		join_thread(reader);
		expect_outcomes(p.a->txcq, 0, sends);
		expect_outcomes(p.a->rxcq, 0, receives);
		close_all();
	}
}

static struct fid_cntr *arrivals;
#define ROUNDS (on_sim() ? 1000 : 200)

static void count_arrivals(struct side *side, struct fid_ep *ep)
{
	arrivals = open_cntr(side, FI_WAIT_UNSPEC);
	OK(fi_ep_bind(ep, &arrivals->fid, FI_RECV));
}

/* The first sleeps on the CQ, the last sends, and the others sleep on its counter. */
static void *sleep_in_step(void *id)
{
	static _Atomic int woken;
	struct fi_cq_data_entry entry;

	for (int round = 0; round < ROUNDS; round++) {
		int64_t started = now_ms();

		if ((intptr_t)id == THREADS - 1) {
			post_recv(p.b, 0, 8, CTX(1));
			POST(fi_inject(p.a->ep, "wake up", 8, p.a->peer));
			EVENTUALLY(woken == (round + 1) * (THREADS - 1));
			continue;
		}
		if (id)
			OK(fi_cntr_wait(arrivals, round + 1, PATIENCE_MS));
		else
			CHECK_EQ(fi_cq_sread(p.b->rxcq, &entry, 1, NULL, PATIENCE_MS), 1);
		CHECK_LE(now_ms() - started, PATIENCE_MS / 2);
		woken++;
	}
	return NULL;
}

TEST_BOTH(threads_asleep_on_a_cq_and_its_counter_all_wake, .tags = HEAVY)
{
	p = open_pair(OPTS(.threading = FI_THREAD_SAFE, .wait = FI_WAIT_UNSPEC, .before_enable = count_arrivals));
	run_threads(sleep_in_step);
}
