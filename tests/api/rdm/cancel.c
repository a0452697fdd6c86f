/* fi_cancel of operations that transmit. */
#include "rdm/rdm.h"

/* rxm accepts a connection only when it makes progress. */
RDM_TEST(cancel_takes_a_send_that_waits_for_its_connection, .tags = HEAVY)
{
	admit_stock();
	struct side *ours = open_rdm(DEFAULTS);
	struct pair p = acquaint(ours, open_rdm(OPTS(.provider = STOCK)));
	uint8_t *there = blank(8);

	pause_side(p.b);
	void *first = SEND(p.a, filled(LARGE, 1), LARGE), *second = SEND(p.a, filled(SMALL, 2), SMALL);
	void *write = post_rma(p.a, FI_WRITE, filled(8, 3), 8, window_on(p.b, there, 8, FI_REMOTE_WRITE), 0);

	OK(fi_cancel(&p.a->ep->fid, write));
	OK(fi_cancel(&p.a->ep->fid, first));
	CHECK_FLAGS(failed_with(p.a, write, FI_ECANCELED).entry.flags, FI_RMA | FI_WRITE);
	CHECK_FLAGS(failed_with(p.a, first, FI_ECANCELED).entry.flags, FI_TAGGED | FI_SEND);
	resume_side(p.b);
	received(p.b, RECV(p.b, blank(SMALL), SMALL), SMALL, 2);
	succeeded(p.a, second);
	CHECK_MEM(there, zeroed(8), 8);
}

RDM_TEST(cancelled_fence_holds_nothing_back)
{
	struct pair p = connected_pair(OPTS(.caps = FI_FENCE));
	void *unmatched = SEND(p.a, filled(LARGE, 1), LARGE, 1);
	void *fenced = SEND(p.a, filled(8, 2), 8, 2, .flags = FI_FENCE), *last = SEND(p.a, filled(8, 3), 8, 2);

	/* The peer has been told of this one, so it goes on. */
	OK(fi_cancel(&p.a->ep->fid, unmatched));
	OK(fi_cancel(&p.a->ep->fid, fenced));
	failed_with(p.a, fenced, FI_ECANCELED);
	received(p.b, RECV(p.b, blank(8), 8, 2), 8, 3);
	received(p.b, RECV(p.b, blank(LARGE), LARGE, 1), LARGE, 1);
	succeeded(p.a, last);
	succeeded(p.a, unmatched);
}
