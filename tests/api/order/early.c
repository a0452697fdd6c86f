/* Receives that are posted before an endpoint is enabled, or after its connection has ended. */
#include "traffic.h"

#define EARLY 3

static void post_early(struct side *side, struct fid_ep *ep)
{
	/* The provider must copy the vector, which is gone by the time of fi_enable. */
	struct iovec iov = { side->buf + 64, 64 };
	struct fi_msg msg = { &iov, &side->desc, 1, FI_ADDR_UNSPEC, CTX(2), 0 };

	OK(fi_recv(ep, side->buf, 64, side->desc, FI_ADDR_UNSPEC, CTX(0)));
	OK(fi_recvv(ep, &iov, &side->desc, 1, FI_ADDR_UNSPEC, CTX(1)));
	iov.iov_base = side->buf + 128;
	OK(fi_recvmsg(ep, &msg, FI_COMPLETION));
}

static void fill_early(struct side *from, struct side *to)
{
	post_recv(to, 64 * EARLY, 64, CTX(EARLY));
	for (int i = 0; i <= EARLY; i++) {
		fill(from->buf + 1000, 20, i);
		OK(fi_inject(from->ep, from->buf + 1000, 20, from->peer));
		CHECK_EQ(expect_completion(to->rxcq, CTX(i)).len, 20);
		CHECK_FILLED(to->buf + 64 * i, 20, i);
	}
}

TEST_BOTH(early_receives_are_kept_in_order)
{
	for (int shared = 0; shared <= shared_if(true); shared++) {
		struct pair p = open_pair(OPTS(.before_enable = post_early, .srx = shared));

		fill_early(p.a, p.b);
		fill_early(p.b, p.a);
	}
}

/* Posts receives until the queue is full, and says how many it took. */
static int fill_queue(struct side *side)
{
	ssize_t result;
	int posted = 0;

	while (!(result = recv_with(side, 0, 64, CTX(posted), 0)))
		CHECK_LE(++posted, 4 * side->info->rx_attr->size);
	CHECK_EQ(result, -FI_EAGAIN);
	CHECK_GE(posted, side->info->rx_attr->size);
	return posted;
}

static void early_receives_are_cancelled(enum fi_ep_type type)
{
	for (int enabled = 0; enabled < 2; enabled++) {
		struct side *side = open_side(type, OPTS(.rx_size = 5));

		bound_ep(side, side->info, NULL);
		CHECK_EQ(fi_recv(side->ep, side->buf, 64, NULL, 0, NULL), -FI_EINVAL);
		int posted = fill_queue(side);

		if (enabled)
			OK(fi_enable(side->ep));
		CLOSE(side->ep);
		for (int i = 0; i < posted; i++)
			CHECK_EQ(expect_cq_error(side->rxcq, CTX(i), FI_ECANCELED).flags, FI_MSG | FI_RECV);
		expect_no_completion(side->rxcq);
	}
}

TEST_BOTH(early_receives_fill_the_queue_and_a_close_cancels_them)
{
	early_receives_are_cancelled(open_pair == msg_pair ? FI_EP_MSG : FI_EP_DGRAM);
}

/* rxm takes a refused receive for fatal, so these are accepted, and cancelled with no further call. */
static void late_receives_are_cancelled(void)
{
	enum ending { OWN_SHUTDOWN, PEERS_SHUTDOWN, FAILED_READ, ENDINGS };

	for (enum ending ending = 0; ending < ENDINGS; ending++) {
		struct pair p = msg_pair(OPTS(.caps = FI_RMA, .wait = FI_WAIT_UNSPEC, .rx_size = 4));
		struct fi_cq_data_entry entry;

		note("ending %d", ending);
		if (ending == FAILED_READ) {
			OK(rma_with(p.a, p.b, (struct rma){ FI_READ, .len = 8, .wrong_key = true }));
			next_cq_error(p.a->txcq);
		} else {
			OK(fi_shutdown(ending == OWN_SHUTDOWN ? p.a->ep : p.b->ep, 0));
		}
		if (ending != OWN_SHUTDOWN)
			expect_event(p.a->eq, FI_SHUTDOWN, &p.a->ep->fid);
		/* The device has finished its own flush by now. */
		expect_no_completion(p.a->rxcq);
		for (int i = 0; i < 10; i++) {
			struct iovec iov = { p.a->buf, 8 };

			OK(i % 3 == 0 ? fi_recv(p.a->ep, p.a->buf, 8, p.a->desc, 0, CTX(i)) :
			   i % 3 == 1 ? fi_recvv(p.a->ep, &iov, &p.a->desc, 1, 0, CTX(i)) :
					recv_with(p.a, 0, 8, CTX(i), 0));
			if (i % 2)
				CHECK_EQ(fi_cq_sread(p.a->rxcq, &entry, 1, NULL, PATIENCE_MS), -FI_EAVAIL);
			expect_cq_error(p.a->rxcq, CTX(i), FI_ECANCELED);
		}
	}
}

TEST(late_receives_are_cancelled)
{
	late_receives_are_cancelled();
}

TEST(late_receives_are_cancelled_though_the_device_leaves_them, .profile = "lazy-flush")
{
	late_receives_are_cancelled();
}

TEST(late_receives_are_cancelled_though_the_device_refuses_them, .profile = "refuse-late-posts")
{
	late_receives_are_cancelled();
}
