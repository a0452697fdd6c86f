/* Counters: what they count, waiting on them, errors and wrap-around. */
#include <poll.h>
#include <time.h>

#include <rdma/fi_atomic.h>

#include "traffic.h"

enum counted { SENDS, RECVS, READS, WRITES, KINDS };

/* The counters of the sides, in the order in which their endpoints were enabled. */
static struct fid_cntr *a[KINDS], *b[KINDS];
static enum fi_wait_obj wait_obj = FI_WAIT_UNSPEC;

static void bind_counters(struct side *side, struct fid_ep *ep)
{
	static const uint64_t flags[KINDS] = { FI_SEND, FI_RECV, FI_READ, FI_WRITE };
	static int sides;
	struct fid_cntr **counters = sides++ % 2 ? b : a;

	for (int i = 0; i < (side->info->ep_attr->type == FI_EP_MSG ? KINDS : READS); i++) {
		counters[i] = open_cntr(side, wait_obj);
		OK(fi_ep_bind(ep, &counters[i]->fid, flags[i]));
	}
}

#define COUNTED(...) OPTS(.before_enable = bind_counters, __VA_ARGS__)
#define UNREPORTED .tx_bind = FI_SELECTIVE_COMPLETION, .rx_bind = FI_SELECTIVE_COMPLETION

TEST(cntr_counts_without_any_cq_read)
{
	for (size_t i = 0; i < 2 * EP_TYPES; i++) {
		struct pair p = pair_of(type_of_row(i), COUNTED(UNREPORTED, .tx_size = 8, .srx = shared_if(i / 2)));

		for (int sent = 1; sent <= 50; sent++) {
			post_recv(p.b, 0, 64, CTX(1));
			if (sent % 2)
				post_send(p.a, 0, 8, CTX(2));
			else
				OK(fi_inject(p.a->ep, "counted", 8, p.a->peer));
			EVENTUALLY(fi_cntr_read(a[SENDS]) == (uint64_t)sent);
			OK(fi_cntr_wait(b[RECVS], sent, PATIENCE_MS));
		}
		CHECK_EQ(fi_cntr_read(b[RECVS]), 50);
		CHECK_EQ(fi_cntr_read(a[RECVS]) + fi_cntr_read(b[SENDS]) + fi_cntr_readerr(a[SENDS]), 0);
		expect_no_completion(p.a->txcq);
		expect_no_completion(p.b->rxcq);
	}
}

TEST_BOTH(cntr_and_cq_each_see_everything_once)
{
	struct pair p = open_pair(COUNTED());

	for (int i = 0; i < 10; i++) {
		post_recv(p.b, 0, 64, CTX(i));
		post_send(p.a, 0, 8, CTX(i));
	}
	OK(fi_cntr_wait(a[SENDS], 10, PATIENCE_MS));
	expect_outcomes(p.a->txcq, 0, 10);
	expect_outcomes(p.b->rxcq, 0, 10);
	CHECK_EQ(fi_cntr_read(a[SENDS]), 10);
	CHECK_EQ(fi_cntr_read(b[RECVS]), 10);
	CHECK_EQ(fi_close(&a[SENDS]->fid), -FI_EBUSY);
}

TEST(cntr_tells_reads_from_writes, .tags = HEAVY, .needs = DEV_ATOMICS)
{
	struct pair p = msg_pair(COUNTED(UNREPORTED, .caps = FI_RMA | FI_ATOMIC));
	uint64_t addr = remote(p.b, 0), key = fi_mr_key(p.b->mr);

	OK(rma_with(p.a, p.b, (struct rma){ FI_WRITE, .len = 4096 }));
	OK(fi_inject_write(p.a->ep, "counted", 8, 0, addr, key));
	OK(fi_inject_atomic(p.a->ep, &key, 1, 0, addr, key, FI_UINT64, FI_ATOMIC_WRITE));
	OK(rma_with(p.a, p.b, (struct rma){ FI_READ, .len = 8 }));
	OK(fi_fetch_atomic(p.a->ep, &key, 1, NULL, p.a->buf, p.a->desc, 0, addr, key, FI_UINT64, FI_SUM, NULL));
	OK(fi_cntr_wait(a[READS], 2, PATIENCE_MS));
	/* Closing drains with a write of its own, which is not the application's. */
	CLOSE(p.a->ep);
	CHECK_EQ(fi_cntr_read(a[READS]), 2);
	CHECK_EQ(fi_cntr_read(a[WRITES]), 3);
	CHECK_EQ(fi_cntr_read(a[SENDS]), 0);
}

TEST_BOTH(cntr_counts_errors_apart)
{
	struct pair p = open_pair(COUNTED(UNREPORTED));

	post_recv(p.b, 0, 4, CTX(1));
	post_send(p.a, 0, 32, CTX(2));
	EVENTUALLY(fi_cntr_readerr(b[RECVS]) == 1);
	expect_cq_error(p.b->rxcq, CTX(1), FI_ETRUNC);
	CHECK_EQ(fi_cntr_read(b[RECVS]), 0);
	CHECK_EQ(fi_cntr_readerr(b[RECVS]), 1);
}

TEST(cntr_wraps_around)
{
	struct pair p = msg_pair(COUNTED());

	OK(fi_cntr_set(a[SENDS], UINT64_MAX - 1));
	OK(fi_cntr_set(b[RECVS], UINT32_MAX));
	for (int i = 0; i < 3; i++)
		transfer(p.a, p.b, 8);
	CHECK_EQ(fi_cntr_read(a[SENDS]), 1);
	CHECK_EQ(fi_cntr_read(b[RECVS]), UINT32_MAX + UINT64_C(3));
	OK(fi_cntr_add(a[SENDS], UINT64_MAX));
	CHECK_EQ(fi_cntr_read(a[SENDS]), 0);
	OK(fi_cntr_seterr(a[SENDS], UINT64_MAX));
	OK(fi_cntr_adderr(a[SENDS], 3));
	CHECK_EQ(fi_cntr_readerr(a[SENDS]), 2);
}

enum waker { MESSAGE, MESSAGE_READ_ELSEWHERE, ADD, SET, ADD_ERROR, SHORT_RECEIVE, WAKERS };

struct sleeper {
	uint64_t threshold;
	int result;
	int64_t cpu_ms;
};

static void *sleep_on_receives(void *argument)
{
	struct sleeper *sleeper = argument;
	struct timespec cpu;

	sleeper->result = fi_cntr_wait(b[RECVS], sleeper->threshold, PATIENCE_MS);
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &cpu);
	sleeper->cpu_ms = cpu.tv_sec * 1000 + cpu.tv_nsec / 1000000;
	return NULL;
}

/* The CQs have no wait object here: a counter must wait without one. */
TEST_BOTH(cntr_wait_sleeps_until_woken, .tags = HEAVY)
{
	struct pair p = open_pair(COUNTED(.threading = FI_THREAD_SAFE));

	CHECK_EQ(fi_cntr_wait(b[RECVS], 1, 20), -FI_ETIMEDOUT);
	OK(fi_cntr_wait(b[RECVS], 0, 0));
	for (enum waker waker = 0; waker < WAKERS; waker++) {
		struct sleeper sleeper = { .threshold = fi_cntr_read(b[RECVS]) + 1 };
		pthread_t thread;

		note("waker %d", waker);
		thread = start_thread(sleep_on_receives, &sleeper);
		sleep_ms(200);
		if (waker == ADD) {
			OK(fi_cntr_add(b[RECVS], 1));
		} else if (waker == SET) {
			OK(fi_cntr_set(b[RECVS], sleeper.threshold));
		} else if (waker == ADD_ERROR) {
			OK(fi_cntr_adderr(b[RECVS], 1));
		} else {
			post_recv(p.b, 0, waker == SHORT_RECEIVE ? 4 : 64, CTX(waker));
			post_send(p.a, 0, 32, CTX(0));
		}
		if (waker == MESSAGE_READ_ELSEWHERE)
			expect_outcomes(p.b->rxcq, MESSAGE, 2);
		int64_t woken = now_ms();

		join_thread(thread);
		CHECK_EQ(sleeper.result, waker >= ADD_ERROR ? -FI_EAVAIL : 0);
		CHECK_LE(now_ms() - woken, PATIENCE_MS / 2);
		CHECK_LE(sleeper.cpu_ms, 100);
	}
}

TEST(cntr_descriptor_wakes_poll)
{
	wait_obj = FI_WAIT_FD;
	for (size_t i = 0; i < EP_TYPES; i++) {
		struct pair p = pair_of(type_of_row(i), COUNTED(UNREPORTED));
		struct fid *fid = &b[RECVS]->fid;
		struct pollfd wait = { .events = POLLIN };

		OK(fi_control(fid, FI_GETWAIT, &wait.fd));
		for (int sent = 1; sent <= 3; sent++) {
			post_recv(p.b, 0, 64, CTX(1));
			EVENTUALLY(!fi_trywait(p.b->fabric, &fid, 1));
			CHECK_EQ(poll(&wait, 1, 0), 0);
			post_send(p.a, 0, 8, CTX(2));
			CHECK_EQ(poll(&wait, 1, PATIENCE_MS), 1);
			CHECK_EQ(fi_cntr_read(b[RECVS]), sent);
		}
	}
}

TEST(cntr_refuses_what_it_cannot_do)
{
	struct side *side = open_side(FI_EP_MSG, DEFAULTS);
	struct fid_ep *ep = bound_ep(side, side->info, NULL);
	struct fid_cntr *cntr = open_cntr(side, FI_WAIT_NONE);

	CHECK_LE(fi_cntr_wait(cntr, 1, -1), -1);
	CHECK_LE(fi_ep_bind(ep, &cntr->fid, FI_REMOTE_WRITE), -1);
	CHECK_LE(fi_ep_bind(ep, &open_cntr(open_side(FI_EP_MSG, DEFAULTS), FI_WAIT_NONE)->fid, FI_SEND), -1);
	OK(fi_ep_bind(ep, &cntr->fid, FI_SEND | FI_WRITE));
	CHECK_EQ(fi_ep_bind(ep, &open_cntr(side, FI_WAIT_NONE)->fid, FI_SEND), -FI_EINVAL);
	OK(fi_enable(ep));
	CHECK_EQ(fi_ep_bind(ep, &cntr->fid, FI_RECV), -FI_EOPBADSTATE);
}

TEST(cntr_must_be_bound_with_something_to_count)
{
	struct side *side = open_side(FI_EP_MSG, DEFAULTS);
	struct fid_ep *ep = bound_ep(side, side->info, NULL);
	struct fid_cntr *counter = open_cntr(side, FI_WAIT_NONE);
	uint64_t flags = 1;

	CHECK_EQ(fi_ep_bind(ep, &counter->fid, 0), -FI_EBADFLAGS);
	CHECK_EQ(fi_ep_bind(ep, &counter->fid, FI_REMOTE_WRITE), -FI_EBADFLAGS);
	OK(fi_ep_bind(ep, &counter->fid, FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE));
	OK(fi_control(&counter->fid, FI_GETOPSFLAG, &flags));
	CHECK_EQ(flags, 0);
}
