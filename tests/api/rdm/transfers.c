/* Posts on RDM endpoints, and the guarded buffers that they move. */
#include "rdm/rdm.h"

#define GUARD_SIZE 64
#define GUARD_SEED 0x6a

static ssize_t try_op(struct side *side, struct op op, bool send)
{
	struct iovec iov = { op.buf, op.len };
	fi_addr_t addr = op.addr ? *op.addr : send ? side->peer : FI_ADDR_UNSPEC;
	void *context = op.context ?: op.buf;
	struct fi_msg msg = { &iov, &op.desc, 1, addr, context, op.data };
	struct fi_msg_tagged tagged = { &iov, &op.desc, 1, addr, op.tag, op.ignore, context, op.data };

	op.flags |= FI_COMPLETION;
	if (op.untagged)
		return (send ? fi_sendmsg : fi_recvmsg)(side->ep, &msg, op.flags);
	return (send ? fi_tsendmsg : fi_trecvmsg)(side->ep, &tagged, op.flags);
}

ssize_t try_send(struct side *side, struct op op)
{
	return try_op(side, op, true);
}

ssize_t try_recv(struct side *side, struct op op)
{
	return try_op(side, op, false);
}

void *send_op(struct side *side, struct op op)
{
	POSTED(try_send(side, op));
	return op.context ?: op.buf;
}

void *recv_op(struct side *side, struct op op)
{
	POSTED(try_recv(side, op));
	return op.context ?: op.buf;
}

struct outcome await_unexpected(struct side *side, uint64_t tag, uint64_t flags, void *context)
{
	struct op peek = { .tag = tag, .flags = FI_PEEK | flags, .context = context ?: &peek };
	struct outcome outcome;

	TURN_UNTIL((outcome = outcome_of(side, recv_op(side, peek))).entry.err != FI_ENOMSG);
	CHECK_EQ(-outcome.entry.err, 0);
	return outcome;
}

uint8_t *blank(size_t len)
{
	uint8_t *buf = (uint8_t *)zeroed(len + 2 * GUARD_SIZE) + GUARD_SIZE;

	fill(buf - GUARD_SIZE, GUARD_SIZE, GUARD_SEED);
	fill(buf + len, GUARD_SIZE, GUARD_SEED);
	return buf;
}

uint8_t *filled(size_t len, unsigned seed)
{
	uint8_t *buf = blank(len);

	fill(buf, len, seed);
	return buf;
}

void check_guards(const uint8_t *buf, size_t len)
{
	CHECK_FILLED(buf - GUARD_SIZE, GUARD_SIZE, GUARD_SEED);
	CHECK_FILLED(buf + len, GUARD_SIZE, GUARD_SEED);
}

struct outcome received(struct side *side, void *buf, size_t len, unsigned seed)
{
	struct outcome outcome = succeeded(side, buf);

	CHECK_EQ(outcome.entry.len, len);
	CHECK_FILLED(buf, len, seed);
	check_guards(buf, len);
	return outcome;
}

struct outcome pass(struct side *from, struct side *to, size_t len)
{
	static unsigned passes = 0x70000;
	unsigned tag = ++passes;
	void *in = RECV(to, blank(len), len, tag);

	succeeded(from, SEND(from, filled(len, tag), len, tag));
	return received(to, in, len, tag);
}

struct window window_on(struct side *side, void *buf, size_t len, uint64_t access)
{
	return (struct window){ (uintptr_t)buf, fi_mr_key(register_memory(side, buf, len, access)) };
}

void *post_rma(struct side *side, uint64_t direction, void *buf, size_t len, struct window at,
	       uint64_t flags)
{
	struct iovec iov = { buf, len };
	struct fi_rma_iov target = { at.addr, len, at.key };
	struct fi_msg_rma msg = { &iov, NULL, 1, side->peer, &target, 1, buf, 0 };

	POSTED((direction == FI_READ ? fi_readmsg : fi_writemsg)(side->ep, &msg, flags | FI_COMPLETION));
	return buf;
}

uint64_t fetch_add(struct side *side, struct window at, uint64_t amount)
{
	uint64_t before;

	POSTED(fi_fetch_atomic(side->ep, &amount, 1, NULL, &before, NULL, side->peer, at.addr, at.key,
			       FI_UINT64, FI_SUM, &before));
	succeeded(side, &before);
	return before;
}
