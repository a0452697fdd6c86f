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

/* A message is claimed only while a receive awaits it, so that no datagram is dropped. */
static void *post_and_read(void *id)
{
	while (traffic.sent < traffic.total || traffic.received < traffic.total) {
		int number = traffic.claimed;

		if (number < traffic.total && number < traffic.received + CREDITS &&
		    __atomic_compare_exchange_n(&traffic.claimed, &number, number + 1, false, __ATOMIC_SEQ_CST,
						__ATOMIC_SEQ_CST)) {
			struct fi_msg msg = { &(struct iovec){ &number, 4 }, NULL, 1, p.a->peer,
					      (void *)(uintptr_t)number, 0 };

			POST(fi_sendmsg(p.a->ep, &msg, FI_INJECT | (number % 3 ? FI_MORE : 0)));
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
	for (size_t i = 0; i < 2 * COUNT(ep_types); i++) {
		p = pair_of(ep_types[i % 2], OPTS(.threading = FI_THREAD_SAFE, .srx = i / 2, .tx_size = 16,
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
	struct pair own = pair_of(ep_types[(intptr_t)id % 2], OPTS(.threading = FI_THREAD_DOMAIN));

	transfer(own.a, own.b, 100);
	return NULL;
}

TEST(threads_race_to_the_first_call)
{
	run_threads(open_everything);
}
