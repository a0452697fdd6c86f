/* Operations that are posted after a connection has ended, but before anyone has read of that. */
#include "harness.h"

static void unnoticed_end_cancels_what_is_posted(void)
{
	for (int asleep = 0; asleep < 2; asleep++) {
		struct pair p = msg_pair(OPTS(.wait = FI_WAIT_UNSPEC));
		struct fi_cq_data_entry entry;
		ssize_t sent;

		OK(fi_shutdown(p.b->ep, 0));
		sleep_ms(100);
		/* Some drivers refuse it, and then no entry is owed. */
		sent = fi_send(p.a->ep, p.a->buf, 8, p.a->desc, 0, CTX(1));
		OK(fi_recv(p.a->ep, p.a->buf, 8, p.a->desc, 0, CTX(2)));
		expect_event(p.a->eq, FI_SHUTDOWN, &p.a->ep->fid);
		if (asleep)
			CHECK_EQ(fi_cq_sread(p.a->rxcq, &entry, 1, NULL, PATIENCE_MS), -FI_EAVAIL);
		expect_cq_error(p.a->rxcq, CTX(2), FI_ECANCELED);
		if (sent == 0)
			CHECK(next_cq_error(p.a->txcq).op_context == CTX(1));
		expect_no_completion(p.a->txcq);
		expect_no_completion(p.a->rxcq);
	}
}

TEST(unnoticed_end_cancels_what_is_posted)
{
	unnoticed_end_cancels_what_is_posted();
}

TEST(unnoticed_end_cancels_what_the_device_never_flushes, .profile = "siw")
{
	unnoticed_end_cancels_what_is_posted();
}
