/* Wake-ups that come together with something else, or from a queue that was not there yet. */
#include <poll.h>

#include <rdma/fi_ext_rustverbs.h>

#include "traffic.h"

/* A wait that should not sleep at all fails by lasting this long. */
#define LONG_MS 5000

enum reader { SREAD, SREADFROM, SREADFROMCONN, READERS };

static ssize_t wait_with(enum reader reader, struct fid_cq *cq, int timeout)
{
	struct fi_cq_data_entry entry;
	int64_t started = now_ms();
	struct fid_ep *ep;
	fi_addr_t source;
	ssize_t result = reader == SREAD     ? fi_cq_sread(cq, &entry, 1, NULL, timeout) :
			 reader == SREADFROM ? fi_cq_sreadfrom(cq, &entry, 1, &source, NULL, timeout) :
					       fi_cq_sreadfromconn(cq, &entry, 1, &ep, NULL, timeout);

	CHECK_LE(now_ms() - started, LONG_MS - 1);
	return result;
}

/* The entry and the signal each end one wait, in either order. */
static void *wait_twice(void *cq)
{
	static enum reader reader;
	ssize_t first = wait_with(reader, cq, LONG_MS), second = wait_with(reader, cq, LONG_MS);

	reader = (reader + 1) % READERS;
	CHECK_EQ(first + second, 1 - FI_EAGAIN);
	return NULL;
}

TEST_BOTH(signal_survives_a_completion_that_comes_with_it)
{
	static const enum fi_wait_obj kinds[] = { FI_WAIT_UNSPEC, FI_WAIT_POLLFD, FI_WAIT_YIELD };

	for (size_t i = 0; i < COUNT(kinds); i++) {
		struct pair p = open_pair(OPTS(.wait = kinds[i]));

		for (int row = 0; row < 2 * READERS; row++) {
			bool asleep = row >= READERS;
			pthread_t waiter = 0;

			note("wait object %d, row %d", kinds[i], row);
			post_recv(p.b, 0, 8, CTX(1));
			if (asleep) {
				waiter = start_thread(wait_twice, p.b->rxcq);
				sleep_ms(5);
			}
			send_byte(p.a, p.a->ep, p.a->peer, 1);
			OK(fi_cq_signal(p.b->rxcq));
			asleep ? join_thread(waiter) : wait_twice(p.b->rxcq);
		}
	}
}

TEST_BOTH(signal_survives_an_error_and_a_read_that_does_not_wait)
{
	struct pair p = open_pair(OPTS(.wait = FI_WAIT_FD));

	post_recv(p.b, 0, 8, CTX(1));
	post_recv(p.b, 0, 2, CTX(2));
	OK(fi_cq_signal(p.b->rxcq));
	send_byte(p.a, p.a->ep, p.a->peer, 1);
	expect_completion(p.b->rxcq, CTX(1));
	post_send(p.a, 0, 8, NULL);
	await_cq_error(p.b->rxcq);
	CHECK_EQ(wait_with(SREAD, p.b->rxcq, LONG_MS), -FI_EAVAIL);
	expect_cq_error(p.b->rxcq, CTX(2), FI_ETRUNC);
	CHECK_EQ(wait_with(SREAD, p.b->rxcq, LONG_MS), -FI_EAGAIN);
}

static struct fid_cntr *receives;

static void count_receives(struct side *side, struct fid_ep *ep)
{
	(void)side;
	OK(fi_ep_bind(ep, &receives->fid, FI_RECV));
}

static bool readable(struct fid *fid, int timeout)
{
	struct pollfd wait = { .events = POLLIN };

	OK(fi_control(fid, FI_GETWAIT, &wait.fd));
	return poll(&wait, 1, timeout) == 1;
}

/* Reading one of a counter's values says nothing of the other. */
TEST_BOTH(counter_descriptor_wakes_for_the_value_that_was_not_read)
{
	struct pair p = open_pair(DEFAULTS);
	struct fid *fid = &(receives = open_cntr(p.b, FI_WAIT_FD))->fid;

	p.b->opts.before_enable = count_receives;
	replace_endpoints(p);
	for (int row = 0; row < 4; row++) {
		bool failure = row % 2, by_traffic = row / 2;

		note("row %d", row);
		fi_cntr_read(receives), fi_cntr_readerr(receives);
		EVENTUALLY(!fi_trywait(p.b->fabric, &fid, 1));
		if (by_traffic) {
			post_recv(p.b, 0, failure ? 2 : 8, CTX(row));
			post_send(p.a, 0, 8, NULL);
			expect_outcomes(p.b->rxcq, row, 1);
		} else {
			OK((failure ? fi_cntr_adderr : fi_cntr_add)(receives, 1));
		}
		(failure ? fi_cntr_read : fi_cntr_readerr)(receives);
		CHECK(fi_trywait(p.b->fabric, &fid, 1) == -FI_EAGAIN || readable(fid, 0));
		/* A program that never reads the other value must still get to sleep. */
		EVENTUALLY(!fi_trywait(p.b->fabric, &fid, 1));
	}
}

static void *sleep_on_cq(void *cq)
{
	CHECK_EQ(wait_with(SREAD, cq, LONG_MS), 1);
	return NULL;
}

static void *sleep_on_counter(void *counter)
{
	int64_t started = now_ms();

	OK(fi_cntr_wait(counter, 1, LONG_MS));
	CHECK_LE(now_ms() - started, LONG_MS - 1);
	return NULL;
}

/* No two of these receive queues fit one of the device's CQs, so each endpoint adds one. */
TEST_BOTH(sleeper_wakes_for_a_device_cq_that_was_added_meanwhile, .profile = "small-cq")
{
	enum sleeper { DESCRIPTOR, BLOCKED, COUNTER, SLEEPERS };

	for (int row = 0; row < 2 * SLEEPERS; row++) {
		struct pair p = open_pair(OPTS(.wait = FI_WAIT_FD, .rx_size = 600));
		enum sleeper sleeper = row / 2;
		pthread_t thread = 0;

		note("row %d", row);
		/* In every other row it is the CQ's first. */
		if (row % 2)
			p.b->rxcq = open_cq(p.b, (struct fi_cq_attr){ .format = FI_CQ_FORMAT_DATA, .wait_obj = FI_WAIT_FD });
		struct fid *cq = &p.b->rxcq->fid;

		if (sleeper == COUNTER) {
			p.b->opts.before_enable = count_receives;
			thread = start_thread(sleep_on_counter, receives = open_cntr(p.b, FI_WAIT_UNSPEC));
		} else if (sleeper == BLOCKED) {
			thread = start_thread(sleep_on_cq, p.b->rxcq);
		} else {
			OK(fi_trywait(p.b->fabric, &cq, 1));
		}
		sleep_ms(20);
		uint64_t before = simnic()->live(SIMNIC_CQ);

		replace_endpoints(p);
		CHECK_GE(simnic()->live(SIMNIC_CQ), before + 1);
		sleep_ms(20);
		post_recv(p.b, 0, 8, CTX(1));
		post_send(p.a, 0, 8, CTX(2));
		if (thread)
			join_thread(thread);
		else
			CHECK(readable(cq, LONG_MS));
	}
}
