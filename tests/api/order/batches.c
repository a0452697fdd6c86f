/* FI_MORE promises only that another request follows, on any endpoint. */
#include "traffic.h"

enum ending { SEND, INJECT, SENDMSG, RECV, RECVMSG, ENDINGS };

static void end_batch(struct side *side, struct fid_ep *ep, enum ending ending)
{
	struct side other = *side;

	other.ep = ep;
	switch (ending) {
	case SEND: post_send(&other, 0, 8, NULL); break;
	case INJECT: OK(fi_inject(ep, "the end", 8, side->peer)); break;
	case SENDMSG: OK(send_with(&other, 0, 8, NULL, 0)); break;
	case RECV: post_recv(&other, 0, 8, NULL); break;
	default: OK(recv_with(&other, 0, 8, NULL, 0));
	}
}

/* A batch from p.a ends on the given endpoint, and p.a makes no further call. */
static void end_batches_on(struct pair p, struct side *side, struct fid_ep *ep, enum ending first)
{
	for (enum ending ending = first; ending < ENDINGS; ending++) {
		note("ending %d", ending);
		for (int i = 0; i < 2; i++) {
			post_recv(p.b, 0, 8, CTX(i));
			OK(send_with(p.a, 0, 8, NULL, FI_MORE));
		}
		end_batch(side, ep, ending);
		expect_outcomes(p.b->rxcq, 0, 2);
	}
}

/* Another endpoint of the side, with a peer of its own that has receives posted. */
static struct side *second_endpoint(struct side *side, bool own_cqs)
{
	struct side *second = memcpy(zeroed(sizeof(*side)), side, sizeof(*side)), *far;

	second->ep = NULL;
	if (own_cqs)
		second->txcq = second->rxcq = open_cq(side, (struct fi_cq_attr){ 0 });
	if (side->av) {
		far = open_dgram(DEFAULTS);
		enabled_ep(second, side->info, NULL);
		second->peer = insert(second, name_of(&far->ep->fid));
	} else {
		far = open_server(DEFAULTS);
		second->info = own_info(fi_dupinfo(side->info));
		memcpy(second->info->dest_addr, name_of(&far->pep->fid).bytes, side->info->dest_addrlen);
		connect_sides(second, far, NULL);
	}
	for (int i = 0; i < ENDINGS; i++)
		post_recv(far, 0, 8, NULL);
	return second;
}

TEST_BOTH(batch_may_end_on_another_endpoint)
{
	for (int row = 0; row < 4; row++) {
		struct pair p = open_pair(OPTS(.threading = row / 2 ? FI_THREAD_SAFE : FI_THREAD_DOMAIN));
		struct side *second = second_endpoint(p.a, row % 2);

		note("row %d", row);
		end_batches_on(p, second, second->ep, SEND);
	}
}

TEST_BOTH(batch_may_end_with_a_receive)
{
	for (int shared = 0; shared <= shared_if(true); shared++) {
		struct pair p = open_pair(OPTS(.srx = shared));
		struct side own = *p.a;

		/* recv_with and post_recv then both go to the shared context. */
		own.ep = shared ? own.srx : own.ep;
		end_batches_on(p, &own, own.ep, RECV);
	}
}

/* A program that stripes over two devices has a domain for each. */
TEST_BOTH(batch_may_end_in_another_domain)
{
	struct pair p = open_pair(DEFAULTS), other = open_pair(DEFAULTS);

	for (int i = 0; i < ENDINGS; i++)
		post_recv(other.b, 0, 8, NULL);
	end_batches_on(p, other.a, other.a->ep, SEND);
}

TEST_BOTH(batch_may_span_many_endpoints)
{
	struct pair p = open_pair(DEFAULTS);
	struct side *second = second_endpoint(p.a, false), *third = second_endpoint(p.a, true);

	post_recv(p.b, 0, 8, CTX(1));
	OK(send_with(p.a, 0, 8, NULL, FI_MORE));
	OK(send_with(second, 0, 8, CTX(2), FI_MORE));
	CLOSE(second->ep);
	post_send(third, 0, 8, NULL);
	expect_completion(p.b->rxcq, CTX(1));
}

/* Longer than one chain. The second round finds the chain's memory there already. */
TEST(batch_takes_injected_data_at_once_and_keeps_its_order)
{
	enum { COUNT = 100, LEN = 16 };
	struct pair p = msg_pair(DEFAULTS);

	for (int round = 0; round < 2; round++) {
		for (int i = 0; i < COUNT; i++)
			post_recv(p.b, i * LEN, LEN, CTX(i));
		for (int i = 0; i < COUNT; i++) {
			size_t at = i % 3 ? 0 : (i + 1) * LEN;

			fill(p.a->buf + at, LEN, round + i);
			OK(send_with(p.a, at, LEN, CTX(i),
				     FI_COMPLETION | (at ? 0 : FI_INJECT) | (i + 1 < COUNT ? FI_MORE : 0)));
		}
		fill(p.a->buf, LEN, 255);
		for (int i = 0; i < COUNT; i++) {
			expect_completion(p.a->txcq, CTX(i));
			expect_completion(p.b->rxcq, CTX(i));
			CHECK_FILLED(p.b->buf + i * LEN, LEN, round + i);
		}
	}
}
