/* Many connections through one EQ and one pair of CQs. */
#include <stdatomic.h>

#include "core/common.h"

#define THREADS 8
#define EACH 32
#define CALLS (THREADS * EACH)

/* Small queues, so that several hundred endpoints open quickly in a guest. */
#define SMALL .tx_size = 8, .rx_size = 8

struct call {
	struct fid_ep *ep;
	atomic_int connected, refused, shut_down;
};

static struct side *callers, *listener;
static struct call calls[CALLS];
static atomic_int outcomes;

static bool is_refused(size_t number)
{
	return number % 7 == 3;
}

/* The call's number, then a pattern, in a length that depends on the number. */
static size_t greeting(size_t number, unsigned seed, uint8_t data[static 55])
{
	data[0] = number;
	fill(data + 1, number % 55, seed);
	return 1 + number % 55;
}

static void check_greeting(const void *data, size_t len, size_t number, unsigned seed)
{
	uint8_t expected[55];

	CHECK_EQ(len, greeting(number, seed, expected));
	CHECK_MEM(data, expected, len);
}

static size_t number_of(struct fid *fid)
{
	struct call *call = fid->context;

	CHECK(call >= calls && call < calls + CALLS);
	CHECK_EQ(fid, &call->ep->fid);
	return call - calls;
}

/* Any thread may be handed any thread's event. */
static void take_an_outcome(void)
{
	_Alignas(8) uint8_t space[sizeof(struct fi_eq_cm_entry) + 64];
	struct fi_eq_cm_entry *entry = (void *)space;
	struct fi_eq_err_entry error = { .err_data = space, .err_data_size = sizeof(space) };
	uint32_t type;
	ssize_t len = fi_eq_sread(callers->eq, &type, entry, sizeof(space), 50, 0);

	if (len == -FI_EAVAIL && (len = fi_eq_readerr(callers->eq, &error, 0)) > 0) {
		CHECK_EQ(error.err, FI_ECONNREFUSED);
		check_greeting(space, error.err_data_size, number_of(error.fid), 3);
		calls[number_of(error.fid)].refused++;
		outcomes++;
	} else if (len > 0 && type == FI_CONNECTED) {
		check_greeting(entry->data, len - sizeof(*entry), number_of(entry->fid), 2);
		calls[number_of(entry->fid)].connected++;
	} else if (len > 0) {
		CHECK_EQ(type, FI_SHUTDOWN);
		calls[number_of(entry->fid)].shut_down++;
		outcomes++;
	} else {
		CHECK_EQ(len, -FI_EAGAIN);
	}
}

static void *place_calls(void *first)
{
	for (struct call *call = first; call < (struct call *)first + EACH; call++) {
		uint8_t data[55];

		call->ep = enabled_ep(callers, callers->info, call);
		OK(fi_connect(call->ep, callers->info->dest_addr, data, greeting(call - calls, 1, data)));
	}
	while (outcomes < CALLS)
		take_an_outcome();
	return NULL;
}

/* Returns 1 once a call has been refused, or connected and shut down. */
static int answer(struct event event)
{
	size_t number = event.data[0];
	uint8_t data[55];

	if (event.type == FI_CONNECTED) {
		OK(fi_shutdown(container_of(event.fid, struct fid_ep, fid), 0));
		return 1;
	}
	if (event.type == FI_SHUTDOWN)
		return 0;
	check_greeting(event.data, event.data_len, number, 1);
	if (is_refused(number)) {
		OK(fi_reject(listener->pep, event.info->handle, data, greeting(number, 3, data)));
		return 1;
	}
	OK(fi_accept(enabled_ep(listener, event.info, NULL), data, greeting(number, 2, data)));
	return 0;
}

TEST(connections_from_eight_threads_share_one_eq, .timeout = 180)
{
	pthread_t threads[THREADS];
	struct event event;

	listener = open_server(OPTS(SMALL));
	callers = open_client(name_of(&listener->pep->fid), OPTS(SMALL, .threading = FI_THREAD_SAFE));
	for (size_t i = 0; i < THREADS; i++)
		threads[i] = start_thread(place_calls, &calls[i * EACH]);
	for (int answered = 0; answered < CALLS; answered += answer(event))
		EVENTUALLY(poll_event(listener->eq, &event));
	for (size_t i = 0; i < THREADS; i++)
		join_thread(threads[i]);

	for (size_t i = 0; i < CALLS; i++) {
		CHECK_EQ(calls[i].refused, is_refused(i));
		CHECK_EQ(calls[i].connected, !is_refused(i));
		CHECK_EQ(calls[i].shut_down, !is_refused(i));
	}
	expect_no_event(callers->eq);
}

#define WORKERS 6
#define ROUNDS 8

static void *context_of(size_t worker, size_t round)
{
	return CTX(worker * ROUNDS + round);
}

/* Each worker's contexts come back in the order posted; the dead one's as errors. */
static void collect(struct fid_cq *cq, size_t dead)
{
	size_t next[WORKERS] = { 0 };

	for (int i = 0; i < WORKERS * ROUNDS; i++) {
		struct fi_cq_data_entry entry;
		ssize_t result;

		EVENTUALLY((result = fi_cq_read(cq, &entry, 1)) != -FI_EAGAIN);
		if (result != 1)
			entry.op_context = next_cq_error(cq).op_context;
		size_t worker = ((uintptr_t)entry.op_context - (uintptr_t)CTX(0)) / ROUNDS;

		CHECK(worker < WORKERS);
		CHECK_EQ(entry.op_context, context_of(worker, next[worker]++));
		CHECK_EQ(result, worker == dead ? -FI_EAVAIL : 1);
	}
}

static void post_everywhere(struct side *master, struct fid_ep **eps)
{
	for (size_t round = 0; round < ROUNDS; round++) {
		for (size_t i = 0; i < WORKERS; i++) {
			OK(fi_recv(eps[i], master->buf + 64, 8, master->desc, 0, context_of(i, round)));
			OK(fi_send(eps[i], master->buf, 8, master->desc, 0, context_of(i, round)));
		}
	}
}

static void echo_rounds(struct side *worker, struct fid_ep *ep)
{
	for (int round = 0; round < ROUNDS; round++) {
		OK(fi_recv(ep, worker->buf + 64, 8, worker->desc, 0, worker));
		expect_completion(worker->rxcq, worker);
		send_byte(worker, ep, 0, round);
	}
}

/* Takes both ends' endpoints, in the master's order. */
static struct pair open_star(struct fid_ep **masters, struct fid_ep **workers, size_t count)
{
	struct pair p = { .b = open_server(OPTS(SMALL, .cq_size = 4)) };

	p.a = open_client(name_of(&p.b->pep->fid), OPTS(SMALL));
	for (size_t i = 0; i < count; i++) {
		struct link link = connect_sides(p.a, p.b, NULL);

		masters[i] = link.server;
		workers[i] = link.client;
	}
	return p;
}

TEST(connections_keep_their_order_on_one_pair_of_cqs, .needs = DEV_RNR_RETRY)
{
	struct fid_ep *masters[WORKERS], *workers[WORKERS];
	struct pair p = open_star(masters, workers, WORKERS);

	for (int again = 0; again < 3; again++) {
		post_everywhere(p.b, masters);
		for (size_t i = WORKERS; i--;)
			echo_rounds(p.a, workers[i]);
		collect(p.b->txcq, WORKERS);
		collect(p.b->rxcq, WORKERS);
	}
}

static void survive_the_last_workers_end(struct pair p, struct fid_ep **masters,
					 struct fid_ep **workers)
{
	expect_event(p.b->eq, FI_SHUTDOWN, &masters[WORKERS - 1]->fid);
	for (size_t i = 0; i < WORKERS - 1; i++)
		echo_rounds(p.a, workers[i]);
	collect(p.b->txcq, WORKERS - 1);
	collect(p.b->rxcq, WORKERS - 1);
	expect_no_event(p.b->eq);
}

TEST(connections_outlive_a_peer_that_closes, .needs = DEV_RNR_RETRY)
{
	struct fid_ep *masters[WORKERS], *workers[WORKERS];
	struct pair p = open_star(masters, workers, WORKERS);

	post_everywhere(p.b, masters);
	CLOSE(workers[WORKERS - 1]);
	survive_the_last_workers_end(p, masters, workers);
}

static void connect_and_idle(struct peer master)
{
	msg_with(master, false, DEFAULTS);
	pause();
}

TEST(connections_outlive_a_peer_that_is_killed, .tags = RXE, .needs = DEV_RNR_RETRY)
{
	struct peer doomed = spawn(connect_and_idle);
	struct fid_ep *masters[WORKERS], *workers[WORKERS];
	struct pair p = open_star(masters, workers, WORKERS - 1);
	struct name name = name_of(&p.b->pep->fid);

	tell(doomed, &name, sizeof(name));
	masters[WORKERS - 1] = accept_next(p.b, NULL);
	expect_event(p.b->eq, FI_CONNECTED, &masters[WORKERS - 1]->fid);
	post_everywhere(p.b, masters);
	kill_peer(doomed);
	survive_the_last_workers_end(p, masters, workers);
}
