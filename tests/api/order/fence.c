/* FI_FENCE: an operation takes its data only after earlier reads have landed. */
#include <rdma/fi_atomic.h>

#include "traffic.h"

#define TARGET (BUF_SIZE / 2)

enum follower { WRITE, CHAINED_WRITE, UNREPORTED_WRITE, SEND, WRITE_BEHIND_A_FENCE, FOLLOWERS };

/* Passes the start of a's buffer on to TARGET in b's, behind a fence. */
static void forward(struct pair p, enum follower follower, size_t len)
{
	struct iovec iov = { p.a->buf, len };
	struct fi_rma_iov target = { remote(p.b, TARGET), len, fi_mr_key(p.b->mr) };
	struct fi_msg_rma write = { &iov, &p.a->desc, 1, 0, &target, 1, CTX(2), 0 };

	if (follower == SEND) {
		OK(send_with(p.a, 0, len, CTX(2), FI_FENCE));
	} else if (follower == WRITE_BEHIND_A_FENCE) {
		/* fi_endpoint(3): a fence defers all that is posted after it too. */
		OK(rma_with(p.a, p.b, (struct rma){ FI_WRITE, .flags = FI_FENCE }));
		OK(fi_write(p.a->ep, p.a->buf, len, p.a->desc, 0, target.addr, target.key, CTX(2)));
	} else {
		OK(fi_writemsg(p.a->ep, &write, FI_FENCE | (follower == CHAINED_WRITE ? FI_MORE : 0) |
							(follower == UNREPORTED_WRITE ? 0 : FI_COMPLETION)));
	}
	/* This arrives after all else. */
	if (follower != SEND)
		OK(fi_inject(p.a->ep, NULL, 0, 0));
}

TEST(fence_forwards_what_a_read_fetched)
{
	struct pair p = msg_pair(OPTS(.caps = FI_RMA | FI_FENCE, .tx_bind = FI_SELECTIVE_COMPLETION));
	const size_t sizes[] = { TARGET, p.a->info->tx_attr->inject_size, 8 };

	for (unsigned row = 0; row < FOLLOWERS * COUNT(sizes); row++) {
		enum follower follower = row % FOLLOWERS;
		size_t len = sizes[row / FOLLOWERS];

		note("follower %d, %zu bytes", follower, len);
		fill(p.b->buf, len, row);
		post_recv(p.b, TARGET, len, CTX(0));
		hold_on_sim(true);
		OK(rma_with(p.a, p.b, (struct rma){ FI_READ, .len = len, CTX(1),
						    FI_COMPLETION | (follower == CHAINED_WRITE ? FI_MORE : 0) }));
		forward(p, follower, len);
		hold_on_sim(false);
		expect_completion(p.a->txcq, CTX(1));
		if (follower < UNREPORTED_WRITE)
			expect_completion(p.a->txcq, CTX(2));
		expect_completion(p.b->rxcq, CTX(0));
		CHECK_FILLED(p.b->buf + TARGET, len, row);
	}
}

/* The words of the initiator's buffer; the target's first two are the source and the target. */
enum word { OPERAND, COMPARAND, RESULT };

static ssize_t post_atomic(struct pair p, enum fi_op op, uint64_t flags)
{
	uint64_t *words = (uint64_t *)p.a->buf;
	struct fi_ioc operand = { words + OPERAND, 1 }, comparand = { words + COMPARAND, 1 };
	struct fi_ioc result = { words + RESULT, 1 };
	struct fi_rma_ioc target = { remote(p.b, 8), 1, fi_mr_key(p.b->mr) };
	struct fi_msg_atomic msg = { &operand, &p.a->desc, 1, 0, &target, 1, FI_UINT64, op, CTX(2), 0 };

	if (op == FI_CSWAP)
		return fi_compare_atomicmsg(p.a->ep, &msg, &comparand, &p.a->desc, 1, &result, &p.a->desc, 1, flags);
	return op == FI_SUM ? fi_fetch_atomicmsg(p.a->ep, &msg, &result, &p.a->desc, 1, flags) :
			      fi_atomicmsg(p.a->ep, &msg, flags);
}

/* A work request holds these operands by value, so the provider may answer -FI_EAGAIN meanwhile. */
TEST(fence_gives_an_atomic_the_operand_that_was_fetched, .needs = DEV_ATOMICS)
{
	static const enum fi_op ops[] = { FI_ATOMIC_WRITE, FI_SUM, FI_CSWAP };
	struct pair p = msg_pair(OPTS(.caps = FI_RMA | FI_ATOMIC | FI_FENCE));
	uint64_t *theirs = (uint64_t *)p.b->buf;

	for (size_t row = 0; row < 4 * COUNT(ops); row++) {
		enum fi_op op = ops[row / 4];
		uint64_t flags = row & 2 ? 0 : FI_FENCE;

		note("row %zu", row);
		theirs[0] = 100 + row, theirs[1] = 0;
		hold_on_sim(true);
		OK(row % 2 ? fi_fetch_atomic(p.a->ep, NULL, 1, NULL, p.a->buf, p.a->desc, 0, remote(p.b, 0),
					     fi_mr_key(p.b->mr), FI_UINT64, FI_ATOMIC_READ, CTX(1)) :
			     rma_with(p.a, p.b, (struct rma){ FI_READ, .len = 8, CTX(1) }));
		if (!flags)
			OK(rma_with(p.a, p.b, (struct rma){ FI_WRITE, .context = CTX(3), .flags = FI_FENCE }));
		ssize_t posted = post_atomic(p, op, flags);

		hold_on_sim(false);
		if (posted == -FI_EAGAIN)
			POST(post_atomic(p, op, flags));
		else
			OK(posted);
		expect_completion(p.a->txcq, CTX(1));
		if (!flags)
			expect_completion(p.a->txcq, CTX(3));
		expect_completion(p.a->txcq, CTX(2));
		CHECK_EQ(theirs[1], 100 + row);
	}
}
