/* Atomics: every call, type and operation against plain C, and what a target refuses. */
#include <complex.h>

#include "rdm/rdm.h"

#define ITEMS 4
#define ATOMICS OPTS(.caps = FI_ATOMIC)

/* Every value here is a small whole number, which each type holds exactly. */
#define TYPES(X)                                                                           \
	X(FI_INT8, int8_t) X(FI_UINT8, uint8_t) X(FI_INT16, int16_t) X(FI_UINT16, uint16_t)    \
	X(FI_INT32, int32_t) X(FI_UINT32, uint32_t) X(FI_INT64, int64_t) X(FI_UINT64, uint64_t) \
	X(FI_FLOAT, float) X(FI_DOUBLE, double) X(FI_LONG_DOUBLE, long double)                 \
	X(FI_FLOAT_COMPLEX, float complex) X(FI_DOUBLE_COMPLEX, double complex)                \
	X(FI_LONG_DOUBLE_COMPLEX, long double complex) X(FI_INT128, __int128)                  \
	X(FI_UINT128, unsigned __int128)

static void store(enum fi_datatype type, void *items, const int *values)
{
#define STORE(name, c_type)                     \
	for (int i = 0; type == name && i < ITEMS; i++) \
		((c_type *)items)[i] = values[i];
	TYPES(STORE)
}

static bool holds(enum fi_datatype type, const void *items, int i, int value)
{
#define COMPARE(name, c_type) \
	if (type == name)     \
		return ((const c_type *)items)[i] == (c_type)value;
	TYPES(COMPARE)
	return false;
}

static int apply(enum fi_op op, int target, int operand, int compare)
{
	const int results[] = {
		[FI_MIN] = operand < target ? operand : target,
		[FI_MAX] = operand > target ? operand : target,
		[FI_SUM] = target + operand,
		[FI_PROD] = target * operand,
		[FI_LOR] = target || operand,
		[FI_LAND] = target && operand,
		[FI_BOR] = target | operand,
		[FI_BAND] = target & operand,
		[FI_LXOR] = !target != !operand,
		[FI_BXOR] = target ^ operand,
		[FI_ATOMIC_READ] = target,
		[FI_ATOMIC_WRITE] = operand,
		[FI_CSWAP] = compare == target ? operand : target,
		[FI_CSWAP_NE] = compare != target ? operand : target,
		[FI_CSWAP_LE] = compare <= target ? operand : target,
		[FI_CSWAP_LT] = compare < target ? operand : target,
		[FI_CSWAP_GE] = compare >= target ? operand : target,
		[FI_CSWAP_GT] = compare > target ? operand : target,
		[FI_MSWAP] = (operand & compare) | (target & ~compare),
	};

	return results[op];
}

static bool must_have(enum fi_datatype type, enum fi_op op)
{
	bool bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
	bool ordering = op == FI_MIN || op == FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT);

	if (type == FI_FLOAT || type == FI_DOUBLE)
		return !bitwise;
	if (type == FI_FLOAT_COMPLEX)
		return !bitwise && !ordering;
	return type <= FI_UINT64;
}

static void check_operation(struct pair p, struct window at, enum fi_datatype type, enum fi_op op)
{
	static const int targets[ITEMS] = { 6, 0, 9, 5 }, operands[ITEMS] = { 3, 7, 0, 12 },
			 compares[ITEMS] = { 6, 1, 4, 5 };
	long double complex operand[ITEMS], compare[ITEMS], result[ITEMS];
	struct fid_ep *ep = p.a->ep;
	size_t most;

	if ((op < FI_CSWAP ? fi_fetch_atomicvalid : fi_compare_atomicvalid)(ep, type, op, &most)) {
		CHECK(!must_have(type, op));
		return;
	}
	CHECK_GE(most, ITEMS);
	store(type, p.b->buf, targets);
	store(type, operand, operands);
	store(type, compare, compares);
	if (op < FI_CSWAP)
		POSTED(fi_fetch_atomic(ep, op == FI_ATOMIC_READ ? NULL : operand, ITEMS, NULL, result, NULL,
				       p.a->peer, at.addr, at.key, type, op, result));
	else
		POSTED(fi_compare_atomic(ep, operand, ITEMS, NULL, compare, NULL, result, NULL, p.a->peer,
					 at.addr, at.key, type, op, result));
	CHECK_FLAGS(succeeded(p.a, result).entry.flags, FI_ATOMIC | FI_READ);
	for (int i = 0; i < ITEMS; i++)
		if (!holds(type, result, i, targets[i]) ||
		    !holds(type, p.b->buf, i, apply(op, targets[i], operands[i], compares[i])))
			FAIL("datatype %d, operation %d, item %d", type, op, i);
}

void check_every_atomic(struct pair p)
{
	struct window at = { remote(p.b, 0), fi_mr_key(p.b->mr) };

	for (enum fi_datatype type = FI_INT8; type <= FI_UINT128; type++)
		for (enum fi_op op = FI_MIN; op <= FI_MSWAP; op++)
			check_operation(p, at, type, op);
}

RDM_TEST(atomic_every_type_and_operation)
{
	check_every_atomic(rdm_pair(ATOMICS));
}

RDM_TEST(atomic_every_call)
{
	struct pair p = rdm_pair(ATOMICS);
	struct fid_ep *ep = p.a->ep;
	uint32_t *target = (uint32_t *)blank(12), ones[] = { 1, 1, 1 }, seen[3], compare[3];
	struct window at = window_on(p.b, target, 12, REMOTE_ACCESS);
	struct fi_ioc operands[] = { { ones, 1 }, { ones + 1, 2 } }, results[] = { { seen, 2 }, { seen + 2, 1 } };
	struct fi_ioc compares[] = { { compare, 3 } };
	struct fi_rma_ioc whole = { at.addr, 3, at.key };
	struct fi_msg_atomic msg = { operands, NULL, 2, p.a->peer, &whole, 1, FI_UINT32, FI_SUM, ep, 0 };

	POSTED(fi_inject_atomic(ep, ones, 3, p.a->peer, at.addr, at.key, FI_UINT32, FI_SUM));
	POSTED(fi_atomic(ep, ones, 3, NULL, p.a->peer, at.addr, at.key, FI_UINT32, FI_SUM, ep));
	POSTED(fi_atomicv(ep, operands, NULL, 2, p.a->peer, at.addr, at.key, FI_UINT32, FI_SUM, ep));
	POSTED(fi_atomicmsg(ep, &msg, FI_DELIVERY_COMPLETE));
	for (int i = 0; i < 3; i++)
		CHECK_FLAGS(succeeded(p.a, ep).entry.flags, FI_ATOMIC | FI_WRITE);
	CHECK_MEM(target, ((uint32_t[]){ 4, 4, 4 }), 12);

	POSTED(fi_fetch_atomicv(ep, operands, NULL, 2, results, NULL, 2, p.a->peer, at.addr, at.key,
				FI_UINT32, FI_SUM, ep));
	succeeded(p.a, ep);
	CHECK_MEM(seen, ((uint32_t[]){ 4, 4, 4 }), 12);
	POSTED(fi_fetch_atomicmsg(ep, &msg, results, NULL, 2, 0));
	succeeded(p.a, ep);
	CHECK_MEM(seen, ((uint32_t[]){ 5, 5, 5 }), 12);

	memcpy(compare, (uint32_t[]){ 6, 0, 0 }, 12);
	POSTED(fi_compare_atomicv(ep, operands, NULL, 2, compares, NULL, 1, results, NULL, 2, p.a->peer,
				  at.addr, at.key, FI_UINT32, FI_CSWAP, ep));
	succeeded(p.a, ep);
	memcpy(compare, (uint32_t[]){ 0, 0, 6 }, 12);
	msg.op = FI_CSWAP;
	POSTED(fi_compare_atomicmsg(ep, &msg, compares, NULL, 1, results, NULL, 2, 0));
	succeeded(p.a, ep);
	CHECK_MEM(seen, ((uint32_t[]){ 1, 6, 6 }), 12);
	CHECK_MEM(target, ((uint32_t[]){ 1, 6, 1 }), 12);
	check_guards((uint8_t *)target, 12);
}

RDM_TEST(atomic_of_the_largest_count)
{
	struct pair p = rdm_pair(ATOMICS);
	struct fi_atomic_attr attr;
	size_t most;

	OK(fi_compare_atomicvalid(p.a->ep, FI_UINT64, FI_CSWAP, &most));
	OK(fi_query_atomic(p.a->domain, FI_UINT64, FI_CSWAP, &attr, FI_COMPARE_ATOMIC));
	CHECK_EQ(attr.count, most);
	CHECK_EQ(attr.size, 8);
	size_t len = 8 * most;
	uint8_t *target = filled(len, 1), *result = blank(len);
	struct window at = window_on(p.b, target, len, REMOTE_ACCESS);

	POSTED(fi_compare_atomic(p.a->ep, filled(len, 2), most, NULL, filled(len, 1), NULL, result, NULL,
				 p.a->peer, at.addr, at.key, FI_UINT64, FI_CSWAP, result));
	succeeded(p.a, result);
	CHECK_FILLED(result, len, 1);
	CHECK_FILLED(target, len, 2);
	REFUSED(fi_atomic(p.a->ep, blank(MIB), MIB / 8, NULL, p.a->peer, at.addr, at.key, FI_UINT64, FI_SUM, NULL));
}

RDM_TEST(refused_atomic_is_an_error_and_the_endpoint_goes_on)
{
	static const struct {
		const char *what;
		uint64_t access, key_change;
		int64_t offset;
		bool closed;
	} rows[] = {
		{ "wrong key", REMOTE_ACCESS, .key_change = 0x40000055 },
		{ "key wider than the device's", REMOTE_ACCESS, .key_change = 1ULL << 40 },
		{ "past the end", REMOTE_ACCESS, .offset = 8 },
		{ "before the start", REMOTE_ACCESS, .offset = -8 },
		{ "no right to write", .access = FI_REMOTE_READ },
		{ "no right to read", .access = FI_REMOTE_WRITE },
		{ "local rights only", .access = FI_SEND | FI_RECV | FI_READ | FI_WRITE },
		{ "closed region", REMOTE_ACCESS, .closed = true },
	};
	struct pair p = rdm_pair(ATOMICS);
	struct window good = { remote(p.b, 0), fi_mr_key(p.b->mr) };

	EACH(row, rows) {
		uint8_t *target = filled(16, 1), *result = filled(16, 2);
		struct fid_mr *mr = register_memory(p.b, target, 16, row->access);
		uint64_t key = fi_mr_key(mr) ^ row->key_change, operands[] = { 1, 1 };

		note("%s", row->what);
		if (row->closed)
			CLOSE(mr);
		POSTED(fi_fetch_atomic(p.a->ep, operands, 2, NULL, result, NULL, p.a->peer,
				       (uintptr_t)target + row->offset, key, FI_UINT64, FI_SUM, result));
		failed(p.a, result);
		CHECK_FILLED(target, 16, 1);
		CHECK_FILLED(result, 16, 2);
		check_guards(target, 16);
		CHECK_EQ(fetch_add(p.a, good, 1), row - rows);
	}
}

static void ask_for_atomic_orders(struct fi_info *hints)
{
	hints->tx_attr->msg_order |= FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAW;
}

RDM_TEST(atomics_run_in_order)
{
	enum { ROUNDS = 100 };
	struct pair p = rdm_pair(OPTS(.caps = FI_ATOMIC, .tune = ask_for_atomic_orders));
	uint64_t key = fi_mr_key(p.b->mr), seen[ROUNDS];

	for (uint64_t i = 0; i < ROUNDS; i++) {
		POSTED(fi_inject_atomic(p.a->ep, &i, 1, p.a->peer, remote(p.b, 0), key, FI_UINT64, FI_ATOMIC_WRITE));
		POSTED(fi_fetch_atomic(p.a->ep, NULL, 1, NULL, &seen[i], NULL, p.a->peer, remote(p.b, 0), key,
				       FI_UINT64, FI_ATOMIC_READ, &seen[i]));
	}
	for (int i = 0; i < ROUNDS; i++) {
		succeeded(p.a, &seen[i]);
		CHECK_EQ(seen[i], i);
	}
}
