/* Progress without polling: blocking reads, wait descriptors, the provider's thread, many threads. */
#include <poll.h>

#include "rdm/rdm.h"

enum way { BY_SREAD, BY_DESCRIPTOR, BY_COUNTER, WAYS };

struct sleeper {
	struct side *side;
	enum way way;
	_Atomic bool done;
};

static struct fid_cntr *last_counter;

static void bind_counter(struct side *side, struct fid_ep *ep)
{
	last_counter = open_cntr(side, FI_WAIT_UNSPEC);
	OK(fi_ep_bind(ep, &last_counter->fid, FI_SEND | FI_RECV));
}

/* Nothing but this sleep advances the side's endpoint, and it never wakes by a time-out. */
static void *sleep_for_one_entry(void *argument)
{
	struct sleeper *sleeper = argument;
	struct side *side = sleeper->side;
	struct pollfd wait = { .events = POLLIN };
	struct fi_cq_tagged_entry entry;
	ssize_t result;

	if (sleeper->way == BY_COUNTER)
		OK(fi_cntr_wait(last_counter, 1, -1));
	if (sleeper->way == BY_DESCRIPTOR) {
		OK(fi_control(&side->rxcq->fid, FI_GETWAIT, &wait.fd));
		while ((result = fi_cq_read(side->rxcq, &entry, 1)) == -FI_EAGAIN)
			if (!fi_trywait(side->fabric, &(struct fid *){ &side->rxcq->fid }, 1))
				CHECK_EQ(poll(&wait, 1, -1), 1);
	} else {
		result = fi_cq_sread(side->rxcq, &entry, 1, NULL, -1);
	}
	CHECK_EQ(result, 1);
	CHECK_EQ(entry.op_context, sleeper);
	sleeper->done = true;
	return NULL;
}

static void wake_by_a_new_peer(enum way way, size_t len, bool sleeper_sends)
{
	struct side *awake = open_rdm(DEFAULTS);
	struct sleeper sleeper = { .way = way, .side = open_rdm(OPTS(.wait = FI_WAIT_FD, .one_cq = true,
								     .before_enable = bind_counter)) };
	uint8_t *out = filled(len, 1), *in = blank(len);

	note("way %d, %zu bytes, the sleeper sends %d", way, len, sleeper_sends);
	acquaint(awake, sleeper.side);
	if (sleeper_sends)
		SEND(sleeper.side, out, len, .context = &sleeper);
	else
		RECV(sleeper.side, in, len, .context = &sleeper);
	pause_side(sleeper.side);
	pthread_t thread = start_thread(sleep_for_one_entry, &sleeper);

	sleep_ms(10);
	void *context = sleeper_sends ? RECV(awake, in, len) : SEND(awake, out, len);

	TURN_UNTIL(sleeper.done);
	join_thread(thread);
	resume_side(sleeper.side);
	succeeded(awake, context);
	CHECK_FILLED(in, len, 1);
}

RDM_TEST(sleepers_wake_for_a_new_peer)
{
	for (enum way way = 0; way < WAYS; way++) {
		wake_by_a_new_peer(way, SMALL, false);
		wake_by_a_new_peer(way, LARGE, false);
		wake_by_a_new_peer(way, LARGE, true);
	}
}

RDM_TEST(idle_endpoint_lets_a_sleeper_sleep)
{
	struct pair p = connected_pair(OPTS(.wait = FI_WAIT_FD));
	struct pollfd wait = { .events = POLLIN };
	struct fi_cq_tagged_entry entry;
	int wakes = 0;

	expect_quiet();
	CHECK_EQ(fi_cq_sread(p.b->rxcq, &entry, 1, NULL, 20), -FI_EAGAIN);
	OK(fi_control(&p.b->rxcq->fid, FI_GETWAIT, &wait.fd));
	while (fi_trywait(p.b->fabric, &(struct fid *){ &p.b->rxcq->fid }, 1) || poll(&wait, 1, 50)) {
		CHECK_EQ(fi_cq_read(p.b->rxcq, &entry, 1), -FI_EAGAIN);
		CHECK_LE(++wakes, 3);
	}
}

static void ask_for_automatic_progress(struct fi_info *hints)
{
	hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
}

/* What OpenSHMEM needs of a target, which posts its receives and then only computes. */
RDM_TEST(automatic_progress_serves_strangers)
{
	struct side *target = open_rdm(OPTS(.caps = FI_ATOMIC, .threading = FI_THREAD_DOMAIN,
					    .tune = ask_for_automatic_progress));
	struct window counter = { remote(target, 0), fi_mr_key(target->mr) };
	uint8_t *in[] = { RECV(target, blank(MIB), MIB), RECV(target, blank(MIB), MIB) };

	CHECK_EQ(target->info->domain_attr->data_progress, FI_PROGRESS_AUTO);
	pause_side(target);
	for (int i = 0; i < 2; i++) {
		struct side *stranger = open_rdm(OPTS(.caps = FI_ATOMIC));

		stranger->peer = learn(stranger, target);
		CHECK_EQ(fetch_add(stranger, counter, 1), i);
		succeeded(stranger, SEND(stranger, filled(MIB, i), MIB, .flags = FI_DELIVERY_COMPLETE));
		CHECK_FILLED(in[i], MIB, i);
	}
	resume_side(target);
	for (int i = 0; i < 2; i++)
		received(target, in[i], MIB, i);
}

RDM_TEST(automatic_progress_finishes_a_send)
{
	struct side *a = open_rdm(OPTS(.tune = ask_for_automatic_progress)), *b = open_rdm(DEFAULTS);

	acquaint(a, b);
	void *out = SEND(a, filled(MIB, 1), MIB);

	pause_side(a);
	received(b, RECV(b, blank(MIB), MIB), MIB, 1);
	resume_side(a);
	succeeded(a, out);
}

enum { THREADS = 4, ROUNDS = 45 };

struct worker {
	struct pair p;
	unsigned number;
};

/* Any thread may read any thread's entry, whose context is a flag to set. */
static void reap(struct pair p)
{
	struct fid_cq *cqs[] = { p.a->txcq, p.b->rxcq };
	struct fi_cq_err_entry entry;

	EACH(cq, cqs) {
		while (poll_outcome(*cq, &entry)) {
			CHECK_EQ(-entry.err, 0);
			CHECK_EQ(++*(_Atomic int *)entry.op_context, 1);
		}
	}
}

#define POSTED_BY_THREAD(p, call) POST((reap(p), call))

static void *work(void *argument)
{
	struct worker *worker = argument;
	struct pair p = worker->p;
	uint8_t *out = blank(LARGE), *in = blank(LARGE);
	uint64_t one = 1;

	for (unsigned round = 0; round < ROUNDS; round++) {
		size_t len = size_classes[round % 15 ? round % 2 : 2];
		unsigned seed = worker->number * ROUNDS + round;
		_Atomic int sent = 0, arrived = 0, added = 0;

		fill(out, len, seed);
		POSTED_BY_THREAD(p, fi_tsend(p.a->ep, out, len, NULL, p.a->peer, worker->number, &sent));
		POSTED_BY_THREAD(p, fi_trecv(p.b->ep, in, len, NULL, FI_ADDR_UNSPEC, worker->number, 0, &arrived));
		POSTED_BY_THREAD(p, fi_atomic(p.a->ep, &one, 1, NULL, p.a->peer, remote(p.b, 0),
					      fi_mr_key(p.b->mr), FI_UINT64, FI_SUM, &added));
		EVENTUALLY((reap(p), sent && arrived && added));
		CHECK_FILLED(in, len, seed);
	}
	return NULL;
}

static void share_one_endpoint(void (*tune)(struct fi_info *))
{
	struct pair p = rdm_pair(OPTS(.caps = FI_ATOMIC, .threading = FI_THREAD_SAFE, .tune = tune));
	struct worker workers[THREADS];
	pthread_t threads[THREADS];

	for (unsigned i = 0; i < THREADS; i++) {
		workers[i] = (struct worker){ p, i };
		threads[i] = start_thread(work, &workers[i]);
	}
	EACH(thread, threads)
		join_thread(*thread);
	CHECK_EQ(fetch_add(p.a, (struct window){ remote(p.b, 0), fi_mr_key(p.b->mr) }, 0), THREADS * ROUNDS);
}

RDM_TEST(many_threads_on_one_endpoint)
{
	share_one_endpoint(NULL);
}

RDM_TEST(many_threads_beside_automatic_progress, .tags = HEAVY)
{
	share_one_endpoint(ask_for_automatic_progress);
}
