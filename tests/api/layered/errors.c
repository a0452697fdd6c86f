/* Failures beneath rxm, which trusts every error entry that it is given. */
#include <malloc.h>

#include "layered/stack.h"

/* rxm takes the context of every error entry for one of its buffers, and an inject has none. */
TEST(rxm_hears_of_a_failed_inject_only_by_its_connections_end)
{
	struct pair p = layered_pair("ofi_rxm", false);
	struct fi_cq_err_entry outcome;

	move_tagged(p.a, p.b, 1);
	POST(fi_inject_write(p.a->ep, "lost", 4, p.a->peer, remote(p.b, 0), wrong_key(p.b)));
	/* These are flushed behind it, or refused. */
	fi_inject_write(p.a->ep, "lost", 4, p.a->peer, remote(p.b, 0), fi_mr_key(p.b->mr));
	fi_inject(p.a->ep, "lost", 4, p.a->peer);
	/* rxm takes one cancelled receive in a turn, and reads its EQ only after the last. */
	for (int turn = 0; turn < 400; turn++) {
		sleep_ms(turn < 380 ? 1 : 5);
		CHECK(!poll_outcome(p.a->txcq, &outcome));
		CHECK(!poll_outcome(p.b->txcq, &outcome));
	}
	/* rxm logs each error entry that is no cancellation. */
	CHECK_EQ(LOG_LINES("ofi_rxm", "fi_cq_readerr"), 0);
	/* Only FI_SHUTDOWN makes rxm drop the broken connection and open another. */
	move_tagged(p.a, p.b, 64);
}

/* rxm 1.17 keeps our err_data pointer in its own queue, which outlives our CQ. */
TEST(rxm_error_entry_outlives_its_endpoint)
{
	struct fi_cq_err_entry errors[2];
	uint8_t data[2][64] = { 0 };

	CHECK_EQ(mallopt(M_PERTURB, 0x5a), 1);
	for (int closed = 0; closed < 2; closed++) {
		struct pair p = layered_pair("ofi_rxm", false);

		move_tagged(p.a, p.b, 1);
		POST(rma_with(p.a, p.b, (struct rma){ FI_READ, .len = 8, CTX(1), FI_COMPLETION, .wrong_key = true }));
		await_cq_error(p.a->txcq);
		if (closed)
			CLOSE(p.a->ep);
		errors[closed] = (struct fi_cq_err_entry){ .err_data = data[closed], .err_data_size = 64 };
		CHECK_EQ(fi_cq_readerr(p.a->txcq, &errors[closed], 0), 1);
		CHECK_EQ(errors[closed].op_context, CTX(1));
	}
	CHECK_EQ(errors[1].err_data_size, errors[0].err_data_size);
	CHECK_MEM(data[1], data[0], sizeof(data[0]));
}
