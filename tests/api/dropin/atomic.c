/* Atomic operations, and the calls that say which of them work. */
#include <rdma/fi_atomic.h>

#include "traffic.h"

enum family { BASE, FETCH, COMPARE };
enum form { PLAIN, VECTOR, MESSAGE, FORMS };
/* Words of the initiator's buffer; the target is the first word of the other's. */
enum word { OPERAND, COMPARAND, RESULT };

struct atomic {
	enum family family;
	enum fi_op op;
	enum fi_datatype type;
	enum form form;
	size_t count;
	uint64_t flags;
};

static ssize_t post_atomic(struct pair p, struct atomic a)
{
	uint64_t *words = (uint64_t *)p.a->buf, addr = remote(p.b, 0), key = fi_mr_key(p.b->mr);
	void *desc = p.a->desc;
	struct fid_ep *ep = p.a->ep;
	struct fi_ioc operand = { a.op == FI_ATOMIC_READ ? NULL : words + OPERAND, a.count };
	struct fi_ioc comparand = { words + COMPARAND, a.count }, result = { words + RESULT, a.count };
	struct fi_rma_ioc target = { addr, a.count, key };
	struct fi_msg_atomic msg = { &operand, &desc, 1, 0, &target, 1, a.type, a.op, CTX(1), 0 };

	switch (a.family * FORMS + a.form) {
	case BASE * FORMS + PLAIN:
		return fi_atomic(ep, operand.addr, a.count, desc, 0, addr, key, a.type, a.op, CTX(1));
	case BASE * FORMS + VECTOR:
		return fi_atomicv(ep, &operand, &desc, 1, 0, addr, key, a.type, a.op, CTX(1));
	case BASE * FORMS + MESSAGE:
		return fi_atomicmsg(ep, &msg, a.flags);
	case FETCH * FORMS + PLAIN:
		return fi_fetch_atomic(ep, operand.addr, a.count, desc, result.addr, desc, 0, addr, key,
				       a.type, a.op, CTX(1));
	case FETCH * FORMS + VECTOR:
		return fi_fetch_atomicv(ep, &operand, &desc, 1, &result, &desc, 1, 0, addr, key, a.type,
					a.op, CTX(1));
	case FETCH * FORMS + MESSAGE:
		return fi_fetch_atomicmsg(ep, &msg, &result, &desc, 1, a.flags);
	case COMPARE * FORMS + PLAIN:
		return fi_compare_atomic(ep, operand.addr, a.count, desc, comparand.addr, desc, result.addr,
					 desc, 0, addr, key, a.type, a.op, CTX(1));
	case COMPARE * FORMS + VECTOR:
		return fi_compare_atomicv(ep, &operand, &desc, 1, &comparand, &desc, 1, &result, &desc, 1,
					  0, addr, key, a.type, a.op, CTX(1));
	default:
		return fi_compare_atomicmsg(ep, &msg, &comparand, &desc, 1, &result, &desc, 1, a.flags);
	}
}

static int validity(struct side *side, struct atomic a)
{
	static const uint64_t query[] = { 0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC };
	struct fi_atomic_attr attr = { 0 };
	size_t count = 0;
	int valid = a.family == BASE  ? fi_atomicvalid(side->ep, a.type, a.op, &count) :
		    a.family == FETCH ? fi_fetch_atomicvalid(side->ep, a.type, a.op, &count) :
					fi_compare_atomicvalid(side->ep, a.type, a.op, &count);

	CHECK_EQ(fi_query_atomic(side->domain, a.type, a.op, &attr, query[a.family]), valid);
	if (!valid)
		CHECK(count == 1 && attr.count == 1 && attr.size == 8);
	return valid;
}

/* Checks the word that an operation leaves, and the one that it fetches. */
static void run(struct pair p, struct atomic a, uint64_t comparand)
{
	const uint64_t before = 0x11223344ffffffff, operand = 0x0102030400000005;
	uint64_t *words = (uint64_t *)p.a->buf, *target = (uint64_t *)p.b->buf;
	uint64_t after = a.op == FI_SUM ? before + operand : operand;

	if (a.op == FI_ATOMIC_READ || (a.op == FI_CSWAP && comparand))
		after = before;
	*target = before;
	words[OPERAND] = operand;
	words[COMPARAND] = before + comparand;
	words[RESULT] = 0;
	OK(post_atomic(p, a));
	CHECK_EQ(expect_completion(p.a->txcq, CTX(1)).flags,
		 FI_ATOMIC | (a.family == BASE ? FI_WRITE : FI_READ));
	CHECK_EQ(*target, after);
	CHECK_EQ(words[RESULT], a.family == BASE ? 0 : before);
	CHECK_EQ(words[OPERAND], operand);
}

#define WITH_ATOMICS OPTS(.caps = FI_ATOMIC)

TEST(atomics_in_every_form, .tags = HEAVY, .needs = DEV_ATOMICS)
{
	static const struct atomic rows[] = {
		{ .family = BASE, FI_ATOMIC_WRITE },
		{ .family = FETCH, FI_ATOMIC_READ },
		{ .family = FETCH, FI_SUM },
		{ .family = COMPARE, FI_CSWAP },
	};
	struct pair p = msg_pair(WITH_ATOMICS);

	for (size_t i = 0; i < COUNT(rows) * FORMS * 2; i++) {
		struct atomic a = rows[i % COUNT(rows)];

		note("row %zu", i);
		a.form = i / COUNT(rows) % FORMS;
		a.type = i < COUNT(rows) * FORMS ? FI_UINT64 : FI_INT64;
		a.count = 1;
		OK(validity(p.a, a));
		run(p, a, 0);
		run(p, a, 1);
		a.count = 2;
		CHECK_EQ(post_atomic(p, a), -FI_EMSGSIZE);
	}
	OK(fi_inject_atomic(p.a->ep, &(uint64_t){ 42 }, 1, 0, remote(p.b, 64),
			    fi_mr_key(p.b->mr), FI_UINT64, FI_ATOMIC_WRITE));
	transfer(p.a, p.b, 1);
	CHECK_EQ(((uint64_t *)p.b->buf)[8], 42);
}

TEST(atomics_move_doubles_but_do_not_add_them, .needs = DEV_ATOMICS)
{
	struct pair p = msg_pair(WITH_ATOMICS);

	run(p, (struct atomic){ BASE, FI_ATOMIC_WRITE, FI_DOUBLE, .count = 1 }, 0);
	run(p, (struct atomic){ COMPARE, FI_CSWAP, FI_DOUBLE, .count = 1 }, 0);
	CHECK_EQ(validity(p.a, (struct atomic){ FETCH, FI_SUM, FI_DOUBLE, .count = 1 }), -FI_EOPNOTSUPP);
}

/* Stock calls a sum of doubles valid, and then adds their bits as integers. */
TEST(atomics_work_exactly_when_called_valid, .tags = HEAVY, .needs = DEV_ATOMICS)
{
	struct pair p = msg_pair(WITH_ATOMICS);
	struct atomic a = { .count = 1 };
	struct fi_atomic_attr attr;

	for (a.family = BASE; a.family <= COMPARE; a.family++) {
		for (a.op = 0; a.op <= FI_ATOMIC_OP_LAST; a.op++) {
			for (a.type = 0; a.type <= FI_DATATYPE_LAST; a.type++) {
				if (validity(p.a, a)) {
					CHECK_EQ(post_atomic(p, a), -FI_EOPNOTSUPP);
					continue;
				}
				note("family %d, op %d, type %d", a.family, a.op, a.type);
				CHECK(a.op != FI_SUM || a.type == FI_INT64 || a.type == FI_UINT64);
				run(p, a, 0);
			}
		}
	}
	CHECK_LE(fi_query_atomic(p.a->domain, FI_UINT64, FI_SUM, &attr, FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC), -1);
	CHECK_LE(fi_query_atomic(p.a->domain, FI_UINT64, FI_SUM, &attr, FI_FETCH_ATOMIC | FI_TAGGED), -1);
}

TEST(atomics_fetch_with_inject_flag_and_fail_with_their_flags, .tags = HEAVY, .needs = DEV_ATOMICS)
{
	struct pair p = msg_pair(WITH_ATOMICS);
	struct atomic sum = { FETCH, FI_SUM, FI_UINT64, MESSAGE, 1, FI_INJECT };

	run(p, sum, 0);
	p.b->mr = register_memory(p.b, p.b->buf, 8, FI_RECV);
	OK(post_atomic(p, sum));
	struct fi_cq_err_entry error = next_cq_error(p.a->txcq);

	CHECK_EQ(error.op_context, CTX(1));
	CHECK_EQ(error.flags, FI_ATOMIC | FI_READ);
}

TEST(atomics_are_not_offered_without_the_device, .profile = "no-atomics")
{
	struct pair p = msg_pair(OPTS(.caps = FI_RMA));
	struct atomic sum = { FETCH, FI_SUM, FI_UINT64, .count = 1 };
	struct fi_info *info;

	CHECK_EQ(fi_getinfo(API_VERSION, NULL, NULL, 0, hints_for(FI_EP_MSG, WITH_ATOMICS), &info), -FI_ENODATA);
	CHECK_LE(validity(p.a, sum), -1);
	CHECK_LE(post_atomic(p, sum), -1);
	transfer(p.a, p.b, 8);
}
