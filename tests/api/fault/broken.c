/* A device, or one of its queues, that breaks: whatever was outstanding gets an error entry. */
#include "traffic.h"

#define RECEIVES 3

static struct fid_cntr *sends;

static void count_sends(struct side *side, struct fid_ep *ep)
{
	OK(fi_ep_bind(ep, &(sends = open_cntr(side, FI_WAIT_NONE))->fid, FI_SEND));
}

static void *sleep_until_error(void *cq)
{
	struct fi_cq_data_entry entry;

	CHECK_EQ(fi_cq_sread(cq, &entry, 1, NULL, PATIENCE_MS), -FI_EAVAIL);
	return NULL;
}

static void post_every_kind(struct side *side)
{
	for (int i = 0; i < RECEIVES; i++)
		post_recv(side, 0, 8, CTX(i));
	side->ep->fid.context = CTX(0);
	OK(fi_inject(side->ep, "payload", 8, side->peer));
	OK(send_with(side, 0, 8, CTX(1), FI_COMPLETION));
	OK(send_with(side, 0, 8, CTX(2), 0));
	OK(fi_inject(side->ep, "payload", 8, side->peer));
}

static void expect_every_kind_failed(struct side *side)
{
	for (int i = 0; i < 4; i++) {
		struct fi_cq_err_entry error = next_cq_error(side->txcq);

		CHECK_EQ(error.op_context, CTX(i % 3));
		CHECK_EQ(error.flags, FI_MSG | FI_SEND);
	}
	for (int i = 0; i < RECEIVES; i++)
		CHECK_EQ(next_cq_error(side->rxcq).op_context, CTX(i));

	/* Whether refused or failed, later ones must not be left to wait or to be retried. */
	ssize_t sent = send_with(side, 0, 8, CTX(8), FI_COMPLETION), posted = recv_with(side, 0, 8, CTX(9), 0);

	CHECK(sent != -FI_EAGAIN && posted != -FI_EAGAIN);
	if (!sent)
		CHECK_EQ(next_cq_error(side->txcq).op_context, CTX(8));
	if (!posted)
		CHECK_EQ(next_cq_error(side->rxcq).op_context, CTX(9));
	CLOSE(side->ep);
	CHECK_NE(fi_cq_read(side->txcq, NULL, 0), -FI_EAVAIL);
	CHECK_NE(fi_cq_read(side->rxcq, NULL, 0), -FI_EAVAIL);
}

/* One endpoint's CQs are only polled, one has a sleeper, and one has a counter that is polled. */
static void break_under(struct pair (*open_pair)(const struct opts *), void (*fault)(void), bool shared)
{
	struct opts opts = { .srx = shared, .tx_bind = FI_SELECTIVE_COMPLETION };
	struct side *polled = open_pair(&opts).a;

	opts.wait = FI_WAIT_UNSPEC;
	struct side *asleep = open_pair(&opts).a;

	opts.before_enable = count_sends;
	struct side *counted = open_pair(&opts).b;

	simnic()->hold_delivery(true);
	post_every_kind(polled);
	post_every_kind(asleep);
	post_every_kind(counted);
	pthread_t sleeper = start_thread(sleep_until_error, asleep->rxcq);

	sleep_ms(20);
	fault();
	join_thread(sleeper);
	EVENTUALLY(fi_cntr_readerr(sends) == 4);
	expect_every_kind_failed(polled);
	expect_every_kind_failed(asleep);
	expect_every_kind_failed(counted);
}

/* On iWARP a send is complete before it can be held. */
#define BROKEN .tags = SIM, .needs = DEV_ACKNOWLEDGEMENTS

TEST_BOTH(broken_device_that_flushes_nothing_returns_everything, BROKEN)
{
	break_under(open_pair, simnic()->device_vanishes, false);
}

TEST_BOTH(broken_device_returns_shared_receives, BROKEN)
{
	break_under(open_pair, simnic()->device_vanishes, true);
}

TEST_BOTH(broken_qp_returns_everything, BROKEN)
{
	break_under(open_pair, simnic()->fail_qps, false);
}

TEST_BOTH(broken_shared_queue_returns_everything, BROKEN)
{
	break_under(open_pair, simnic()->fail_srqs, true);
}

TEST_BOTH(broken_device_cq_returns_everything, BROKEN)
{
	break_under(open_pair, simnic()->fail_cqs, false);
}

/* A QP gives back the shared buffer of a half-arrived message only just before its last-WQE event. */
TEST_BOTH(close_waits_for_the_shared_receive_that_its_qp_holds, .tags = SIM, .needs = DEV_LAST_WQE_EVENT)
{
	struct pair p = open_pair(OPTS(.srx = true));

	for (int round = 0; round < 3; round++) {
		struct fid_ep *ep = p.b->ep;

		replace_endpoints(p);
		post_recv(p.b, 0, 8, CTX(round));
		simnic()->slow_last_wqe(true);
		if (round == 1 && p.b->pep)
			OK(fi_shutdown(ep, 0));
		CLOSE(ep);
		simnic()->slow_last_wqe(false);
		expect_cq_error(p.b->rxcq, CTX(round), FI_ECANCELED);
		for (struct fid *fid; poll_notice(p.a->eq, &fid) || poll_notice(p.b->eq, &fid);)
			continue;
	}
	transfer(p.a, p.b, 8);
}
