/* Reads among other operations, and operations of no bytes, which iWARP drivers treat their own way. */
#include "traffic.h"

#define DEPTH 16

/* Soft-iWARP completes a send before a read that was posted earlier. */
TEST(read_completes_once_and_before_what_follows)
{
	enum follower { SEND, WRITE, INJECT, FOLLOWERS };
	const size_t len = BUF_SIZE / 2;
	struct pair p = msg_pair(OPTS(.caps = FI_RMA, .tx_size = DEPTH, .tx_bind = FI_SELECTIVE_COMPLETION));

	for (int round = 0; round < 8 * FOLLOWERS; round++) {
		enum follower follower = round % FOLLOWERS;
		/* A later completion vouches for an unreported read too. */
		bool reported = round % 2 || follower == INJECT;

		note("round %d", round);
		fill(p.b->buf, len, round);
		if (follower != WRITE)
			post_recv(p.b, len, 8, CTX(0));
		OK(rma_with(p.a, p.b, (struct rma){ FI_READ, .len = len, CTX(1), reported ? FI_COMPLETION : 0 }));
		OK(follower == SEND  ? send_with(p.a, len, 8, CTX(2), FI_COMPLETION) :
		   follower == WRITE ? rma_with(p.a, p.b, (struct rma){ FI_WRITE, len, .len = 8, CTX(2), FI_COMPLETION }) :
				       fi_inject(p.a->ep, "follows", 8, 0));
		expect_completion(p.a->txcq, reported ? CTX(1) : CTX(2));
		CHECK_FILLED(p.a->buf, len, round);
		if (reported && follower != INJECT)
			expect_completion(p.a->txcq, CTX(2));
		if (follower != WRITE)
			expect_completion(p.b->rxcq, CTX(0));
	}
	CLOSE(p.a->ep);
	expect_no_completion(p.a->txcq);
}

TEST(read_and_write_streams_complete_in_order)
{
	struct pair p = msg_pair(OPTS(.caps = FI_RMA, .tx_size = DEPTH));

	for (int i = 0; i < 200; i++) {
		POST(rma_with(p.a, p.b, (struct rma){ i % 5 < 2 ? FI_READ : FI_WRITE, .len = 1 + i % 7 * 300, CTX(i) }));
		if (i % 50 == 49)
			for (int done = i - 49; done <= i; done++)
				expect_completion(p.a->txcq, CTX(done));
	}
	expect_no_completion(p.a->txcq);
}

enum emptiness { NO_LENGTH, NO_BUFFER, NO_VECTOR, EMPTINESSES };

/* Each slot of the queue has first held a real buffer, which a driver may leave there. */
TEST(empty_read_or_write_touches_no_earlier_buffer)
{
	struct pair p = msg_pair(OPTS(.caps = FI_RMA, .tx_size = DEPTH));
	uint64_t addr = remote(p.b, 0), key = fi_mr_key(p.b->mr);

	for (int i = 0; i < 4 * DEPTH; i++) {
		OK(rma_with(p.a, p.b, (struct rma){ FI_READ, .len = 64, CTX(i) }));
		expect_completion(p.a->txcq, CTX(i));
	}
	fill(p.a->buf, 64, 1);
	fill(p.b->buf, 64, 2);
	for (int i = 0; i < 4 * EMPTINESSES; i++) {
		enum emptiness emptiness = i / 2 % EMPTINESSES;
		void *buf = emptiness == NO_LENGTH ? p.a->buf : NULL, *desc = buf ? p.a->desc : NULL;

		if (emptiness == NO_VECTOR)
			OK((i % 2 ? fi_writev : fi_readv)(p.a->ep, NULL, NULL, 0, 0, addr, key, CTX(i)));
		else
			OK(i % 2 ? fi_write(p.a->ep, buf, 0, desc, 0, addr, key, CTX(i)) :
				   fi_read(p.a->ep, buf, 0, desc, 0, addr, key, CTX(i)));
		expect_completion(p.a->txcq, CTX(i));
	}
	/* A close may post an empty request of its own. */
	OK(fi_inject_write(p.a->ep, "last", 4, 0, addr + 64, key));
	CLOSE(p.a->ep);
	CHECK_FILLED(p.a->buf, 64, 1);
	CHECK_FILLED(p.b->buf, 64, 2);
}

TEST(empty_receive_takes_only_an_empty_message)
{
	for (int shared = 0; shared <= shared_if(true); shared++) {
		struct pair p = msg_pair(OPTS(.srx = shared, .rx_size = DEPTH));
		struct fid_ep *ep = shared ? p.b->srx : p.b->ep;

		for (int i = 0; i < 2 * DEPTH; i++)
			transfer(p.a, p.b, 64);
		fill(p.b->buf, 64, 1);
		for (enum emptiness emptiness = 0; emptiness < EMPTINESSES; emptiness++) {
			void *buf = emptiness == NO_LENGTH ? p.b->buf : NULL;

			OK(emptiness == NO_VECTOR ? fi_recvv(ep, NULL, NULL, 0, 0, CTX(1)) :
						    fi_recv(ep, buf, 0, buf ? p.b->desc : NULL, 0, CTX(1)));
			OK(fi_send(p.a->ep, NULL, 0, NULL, 0, CTX(2)));
			CHECK_EQ(expect_completion(p.b->rxcq, CTX(1)).len, 0);
			expect_completion(p.a->txcq, CTX(2));
		}
		OK(fi_recv(ep, NULL, 0, NULL, 0, CTX(3)));
		post_send(p.a, 0, 1, CTX(4));
		expect_cq_error(p.b->rxcq, CTX(3), FI_ETRUNC);
		CHECK_FILLED(p.b->buf, 64, 1);
	}
}
