/* Blocking reads and wait objects: no wake-up is missed, and a waiter sleeps. */
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>

#include "core/common.h"

#define NAP_MS 100

static ssize_t wait_cq(struct fid_cq *cq, int timeout)
{
	struct fi_cq_data_entry entry;

	return fi_cq_sread(cq, &entry, 1, NULL, timeout);
}

static ssize_t wait_eq(struct fid_eq *eq, int timeout, uint64_t flags)
{
	struct fi_eq_entry entry;
	uint32_t type;

	return fi_eq_sread(eq, &type, &entry, sizeof(entry), timeout, flags);
}

static int try_wait(struct side *side, struct fid *fid)
{
	return fi_trywait(side->fabric, &fid, 1);
}

static bool readable(struct fid *fid, int timeout)
{
	struct pollfd wait = { .events = POLLIN };

	OK(fi_control(fid, FI_GETWAIT, &wait.fd));
	return poll(&wait, 1, timeout) == 1;
}

static void *send_later(void *side)
{
	sleep_ms(NAP_MS);
	post_send(side, 0, 8, side);
	return NULL;
}

static void *signal_later(void *cq)
{
	sleep_ms(NAP_MS);
	OK(fi_cq_signal(cq));
	return NULL;
}

static void *write_later(void *eq)
{
	struct fi_eq_entry entry = { 0 };

	sleep_ms(NAP_MS);
	CHECK_EQ(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof(entry), 0), sizeof(entry));
	return NULL;
}

TEST(wait_none_keeps_a_cq_from_blocking)
{
	struct side *side = msg_pair(OPTS(.wait = FI_WAIT_NONE)).b;
	struct fid_eq *eq = open_eq(side, (struct fi_eq_attr){ .wait_obj = FI_WAIT_NONE });
	int fd;

	REFUSED(wait_cq(side->rxcq, -1));
	REFUSED(fi_cq_signal(side->rxcq));
	REFUSED(fi_control(&side->rxcq->fid, FI_GETWAIT, &fd));
	REFUSED(try_wait(side, &side->rxcq->fid));
	/* Programs written for stock wait on such an EQ. */
	CHECK_EQ(wait_eq(eq, 1, 0), -FI_EAGAIN);
	REFUSED(try_wait(side, &side->domain->fid));
}

TEST(wait_object_is_reported)
{
	struct side *side = msg_pair(OPTS(.wait = FI_WAIT_FD)).b;
	struct fid *fids[] = { &side->rxcq->fid, &side->eq->fid };

	for (size_t i = 0; i < COUNT(fids); i++) {
		enum fi_wait_obj kind;

		OK(fi_control(fids[i], FI_GETWAITOBJ, &kind));
		CHECK_EQ(kind, FI_WAIT_FD);
		REFUSED(fi_control(fids[i], FI_GETWAIT, NULL));
	}
	OK(fi_trywait(side->fabric, fids, COUNT(fids)));
}

static struct rusage usage(void)
{
	struct rusage now;

	OK(getrusage(RUSAGE_THREAD, &now));
	return now;
}

static int64_t cpu_ms(struct rusage at)
{
	return (at.ru_utime.tv_sec + at.ru_stime.tv_sec) * 1000 +
	       (at.ru_utime.tv_usec + at.ru_stime.tv_usec) / 1000;
}

TEST_BOTH(wait_sleeps_through_its_timeout)
{
	struct pair p = open_pair(OPTS(.wait = FI_WAIT_UNSPEC));

	/* Leave stale notifications behind: they must not end a wait, nor make it spin. */
	CHECK_EQ(wait_cq(p.b->rxcq, 1), -FI_EAGAIN);
	CHECK_EQ(wait_eq(p.b->eq, 1, 0), -FI_EAGAIN);
	transfer(p.a, p.b, 8);
	CHECK_EQ(wait_cq(p.b->rxcq, 0), -FI_EAGAIN);
	CHECK_EQ(wait_eq(p.b->eq, 0, 0), -FI_EAGAIN);

	for (int eq = 0; eq < 2; eq++) {
		struct rusage before = usage();
		int64_t start = now_ms();

		CHECK_EQ(eq ? wait_eq(p.b->eq, 300, 0) : wait_cq(p.b->rxcq, 300), -FI_EAGAIN);
		CHECK_GE(now_ms() - start, 299);
		CHECK_LE(cpu_ms(usage()) - cpu_ms(before), 100);
		CHECK_LE(usage().ru_nvcsw - before.ru_nvcsw, 20);
	}
}

TEST_BOTH(wait_ends_when_a_message_arrives)
{
	static const enum fi_wait_obj kinds[] = { FI_WAIT_UNSPEC, FI_WAIT_FD };

	for (size_t i = 0; i < COUNT(kinds); i++) {
		struct pair p = open_pair(OPTS(.wait = kinds[i]));

		post_recv(p.b, 0, 8, NULL);
		pthread_t sender = start_thread(send_later, p.a);

		CHECK_EQ(wait_cq(p.b->rxcq, -1), 1);
		join_thread(sender);
		CHECK_EQ(wait_cq(p.a->txcq, -1), 1);
	}
}

TEST_BOTH(wait_ends_when_an_error_arrives)
{
	struct pair p = open_pair(OPTS(.wait = FI_WAIT_UNSPEC));

	post_recv(p.b, 0, 2, CTX(1));
	pthread_t sender = start_thread(send_later, p.a);

	CHECK_EQ(wait_cq(p.b->rxcq, -1), -FI_EAVAIL);
	CHECK_EQ(wait_cq(p.b->rxcq, -1), -FI_EAVAIL);
	CHECK_EQ(try_wait(p.b, &p.b->rxcq->fid), -FI_EAGAIN);
	expect_cq_error(p.b->rxcq, CTX(1), FI_ETRUNC);
	join_thread(sender);
}

TEST(wait_leaves_the_endpoint_free_for_other_threads)
{
	struct pair p = msg_pair(OPTS(.wait = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE));

	post_recv(p.b, 0, 8, NULL);
	pthread_t sender = start_thread(send_later, p.a);

	CHECK_EQ(wait_cq(p.a->txcq, -1), 1);
	join_thread(sender);
}

static void *send_four_slowly(void *side)
{
	for (int i = 0; i < 4; i++)
		send_later(side);
	return NULL;
}

TEST(wait_threshold_holds_out_for_a_batch)
{
	struct pair p = msg_pair(OPTS(.wait = FI_WAIT_UNSPEC, .wait_cond = FI_CQ_COND_THRESHOLD));
	struct fi_cq_data_entry entries[8];
	const void *threshold = (void *)3;

	for (int i = 0; i < 4; i++)
		post_recv(p.b, 0, 8, CTX(i));
	pthread_t sender = start_thread(send_four_slowly, p.a);

	CHECK_EQ(fi_cq_sread(p.b->rxcq, entries, 3, threshold, -1), 3);
	join_thread(sender);
	for (int i = 0; i < 4; i++)
		expect_completion(p.a->txcq, p.a);
	/* At the timeout, what there is comes back. */
	CHECK_EQ(fi_cq_sread(p.b->rxcq, entries + 3, 5, threshold, NAP_MS), 1);
	for (int i = 0; i < 4; i++)
		CHECK_EQ(entries[i].op_context, CTX(i));
}

TEST(wait_signal_ends_one_wait)
{
	struct pair p = msg_pair(OPTS(.wait = FI_WAIT_FD));
	pthread_t signaller = start_thread(signal_later, p.b->rxcq);

	CHECK_EQ(wait_cq(p.b->rxcq, -1), -FI_EAGAIN);
	join_thread(signaller);

	/* The waiter may be a moment late; the signal must still reach it. */
	OK(fi_cq_signal(p.b->rxcq));
	CHECK_EQ(wait_cq(p.b->rxcq, -1), -FI_EAGAIN);

	int64_t start = now_ms();

	CHECK_EQ(wait_cq(p.b->rxcq, NAP_MS), -FI_EAGAIN);
	CHECK_GE(now_ms() - start, NAP_MS - 1);
	transfer(p.a, p.b, 8);
}

static void ignore(int number)
{
	(void)number;
}

static void *wait_on_both(void *argument)
{
	struct side *side = argument;

	CHECK_EQ(wait_cq(side->rxcq, -1), -FI_EAGAIN);
	CHECK_EQ(wait_eq(side->eq, -1, 0), -FI_EAGAIN);
	return NULL;
}

TEST(wait_ends_on_a_posix_signal)
{
	struct side *side = msg_pair(OPTS(.wait = FI_WAIT_UNSPEC)).b;

	OK(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore }, NULL));
	pthread_t waiter = start_thread(wait_on_both, side);

	EVENTUALLY((sleep_ms(10), pthread_kill(waiter, SIGUSR1), !pthread_tryjoin_np(waiter, NULL)));
}

TEST_BOTH(wait_descriptor_follows_the_cq)
{
	struct pair p = open_pair(OPTS(.wait = FI_WAIT_FD));
	struct fid *cq = &p.b->rxcq->fid;

	for (int round = 0; round < 3; round++) {
		post_recv(p.b, 0, 8, CTX(1));
		post_recv(p.b, 0, 8, CTX(2));
		OK(try_wait(p.b, cq));
		CHECK(!readable(cq, 10));
		send_byte(p.a, p.a->ep, p.a->peer, 1);
		send_byte(p.a, p.a->ep, p.a->peer, 2);
		CHECK(readable(cq, PATIENCE_MS));
		CHECK_EQ(try_wait(p.b, cq), -FI_EAGAIN);
		expect_completion(p.b->rxcq, CTX(1));
		EVENTUALLY(try_wait(p.b, cq) == -FI_EAGAIN);
		expect_completion(p.b->rxcq, CTX(2));
	}
}

TEST(wait_eq_wakes_for_a_user_event)
{
	struct side *side = open_side(FI_EP_MSG, DEFAULTS);
	struct fid_eq *eq =
		open_eq(side, (struct fi_eq_attr){ .wait_obj = FI_WAIT_FD, .flags = FI_WRITE });
	pthread_t writer = start_thread(write_later, eq);

	CHECK_EQ(wait_eq(eq, -1, FI_PEEK), sizeof(struct fi_eq_entry));
	join_thread(writer);
	CHECK_EQ(try_wait(side, &eq->fid), -FI_EAGAIN);
	CHECK_EQ(wait_eq(eq, -1, 0), sizeof(struct fi_eq_entry));

	OK(try_wait(side, &eq->fid));
	CHECK(!readable(&eq->fid, 10));
	write_later(eq);
	CHECK(readable(&eq->fid, 0));
}

/* An event loop's way: it reads an EQ only when told that it may not sleep. */
static struct event sleep_for_event(struct side *side)
{
	struct event event;

	while (!poll_event(side->eq, &event))
		if (!try_wait(side, &side->eq->fid))
			CHECK(readable(&side->eq->fid, PATIENCE_MS));
	return event;
}

static void *serve_asleep(void *argument)
{
	struct side *server = argument;

	OK(fi_accept(enabled_ep(server, sleep_for_event(server).info, NULL), NULL, 0));
	CHECK_EQ(sleep_for_event(server).type, FI_CONNECTED);
	CHECK_EQ(sleep_for_event(server).type, FI_SHUTDOWN);
	return NULL;
}

TEST(wait_eq_descriptor_carries_a_whole_connection)
{
	struct side *server = open_server(DEFAULTS);
	struct side *client = open_client(name_of(&server->pep->fid), DEFAULTS);
	pthread_t thread = start_thread(serve_asleep, server);

	start_connect(client, NULL);
	CHECK_EQ(sleep_for_event(client).type, FI_CONNECTED);
	sleep_ms(NAP_MS);
	OK(fi_shutdown(client->ep, 0));
	join_thread(thread);
}

#define VOLLEYS 500

static void *return_volleys(void *argument)
{
	struct side *side = argument;

	for (int i = 0; i < VOLLEYS; i++) {
		/* Both ways of sleeping, each racing the other side's next message. */
		if (i % 2 && !try_wait(side, &side->rxcq->fid))
			CHECK(readable(&side->rxcq->fid, PATIENCE_MS));
		CHECK_EQ(wait_cq(side->rxcq, -1), 1);
		post_recv(side, 0, 8, NULL);
		OK(fi_inject(side->ep, "ball", 4, side->peer));
	}
	return NULL;
}

TEST_BOTH(wait_misses_no_wakeup_in_a_rally)
{
	struct pair p = open_pair(OPTS(.wait = FI_WAIT_FD));

	post_recv(p.a, 0, 8, NULL);
	post_recv(p.b, 0, 8, NULL);
	OK(fi_inject(p.a->ep, "ball", 4, p.a->peer));
	pthread_t other = start_thread(return_volleys, p.b);

	return_volleys(p.a);
	join_thread(other);
}

TEST(wait_threshold_ends_at_a_stranger)
{
	struct side *client = open_dgram(DEFAULTS);
	struct side *server = open_dgram(OPTS(.caps = FI_SOURCE | FI_SOURCE_ERR, .wait = FI_WAIT_FD,
					      .wait_cond = FI_CQ_COND_THRESHOLD));
	struct fi_cq_data_entry entries[2];

	post_recv(server, 0, 8, CTX(1));
	send_byte(client, client->ep, insert(client, name_of(&server->ep->fid)), 1);
	CHECK_EQ(fi_cq_sread(server->rxcq, entries, 2, (void *)2, -1), -FI_EAVAIL);
	expect_cq_error(server->rxcq, CTX(1), FI_EADDRNOTAVAIL);
}
