/* Traffic on one thread while another enables or shuts down an endpoint. */
#include <sched.h>

#include "traffic.h"

static struct pair p;
static _Atomic int reported, completed, stop;

/* Every other write is reported, and none ever ends the chain. */
static void *chain_writes(void *unused)
{
	for (int posted = 0; posted < 20000;) {
		bool wanted = posted % 2 == 0;
		ssize_t result = rma_with(p.a, p.b, (struct rma){ FI_WRITE, .len = 8, wanted ? CTX(reported) : NULL,
								  FI_MORE | (wanted ? FI_COMPLETION : 0) });

		if (result && result != -FI_EAGAIN)
			break;
		posted += !result;
		reported += !result && wanted;
	}
	return unused;
}

TEST(threads_lose_no_chained_operation_to_a_shutdown, .tags = SIM | HEAVY)
{
	for (int round = 0; round < 200; round++) {
		struct fi_cq_err_entry outcome;
		int seen = 0;

		p = msg_pair(OPTS(.caps = FI_RMA, .tx_bind = FI_SELECTIVE_COMPLETION));
		reported = 0;
		pthread_t writer = start_thread(chain_writes, NULL);

		while (!reported)
			sched_yield();
		OK(fi_shutdown(p.a->ep, 0));
		join_thread(writer);
		while (poll_outcome(p.a->txcq, &outcome))
			if (outcome.op_context)
				CHECK_EQ(outcome.op_context, CTX(seen++));
		CHECK_EQ(seen, reported);
		close_all();
	}
}

static void *send_and_reap(void *unused)
{
	struct fi_cq_err_entry outcome;

	while (!stop) {
		fi_inject(p.a->ep, "payload", 8, p.a->peer);
		completed += poll_outcome(p.b->rxcq, &outcome);
	}
	return unused;
}

/* Each new endpoint has the QP number of the last, so datagrams reach it during fi_enable. */
TEST(threads_lose_no_shared_receive_to_an_enable, .tags = SIM | HEAVY)
{
	const int rounds = 40, receives = 16;

	p = (struct pair){ open_dgram(DEFAULTS), open_dgram(OPTS(.srx = true, .service = "4711")) };
	p.a->peer = insert(p.a, name_of(&p.b->ep->fid));
	simnic()->reuse_qp_numbers(true);
	pthread_t sender = start_thread(send_and_reap, NULL);

	for (int round = 1; round <= rounds; round++) {
		CLOSE(p.b->ep);
		for (int i = 0; i < receives; i++)
			post_recv(p.b, 0, 64, CTX(i));
		p.b->ep = enabled_ep(p.b, p.b->info, NULL);
		EVENTUALLY(completed == round * receives);
	}
	stop = true;
	join_thread(sender);
}
