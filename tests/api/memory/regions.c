/* Memory that a case maps itself, and transfers that show which pages a key reaches. */
#include "regions.h"

void *map_at(void *addr, size_t len)
{
	void *memory = mmap(addr, len, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | (addr ? MAP_FIXED : 0), -1, 0);

	CHECK_NE(memory, MAP_FAILED);
	return memory;
}

void *map(size_t len)
{
	return map_at(NULL, len);
}

uint64_t key_of(struct side *side, void *buf, size_t len, uint64_t access)
{
	struct fid_mr *mr;

	OK(fi_mr_reg(side->domain, buf, len, access, 0, 0, 0, &mr, NULL));
	uint64_t key = fi_mr_key(mr);

	OK(fi_close(&mr->fid));
	return key;
}

void check_read(struct pair p, void *buf, uint64_t key, unsigned seed)
{
	OK(fi_read(p.a->ep, p.a->buf, LEN, p.a->desc, 0, (uintptr_t)buf, key, CTX(1)));
	expect_completion(p.a->txcq, CTX(1));
	CHECK_FILLED(p.a->buf, LEN, seed);
}

uint64_t use(struct pair p, void *buf)
{
	static unsigned seed;
	struct fid_mr *source, *target;

	/* Registered before it is written: pages that do not exist yet must be the right ones too. */
	OK(fi_mr_reg(p.b->domain, buf, LEN, FI_REMOTE_READ, 0, 0, 0, &source, NULL));
	uint64_t key = fi_mr_key(source);

	fill(buf, LEN, ++seed);
	check_read(p, buf, key, seed);
	OK(fi_close(&source->fid));

	OK(fi_mr_reg(p.b->domain, buf, LEN, FI_READ, 0, 0, 0, &target, NULL));
	fill(p.a->buf, LEN, ++seed);
	OK(fi_read(p.b->ep, buf, LEN, fi_mr_desc(target), 0, remote(p.a, 0), fi_mr_key(p.a->mr),
		   CTX(2)));
	expect_completion(p.b->txcq, CTX(2));
	CHECK_FILLED(buf, LEN, seed);
	OK(fi_close(&target->fid));
	return key;
}

void check_denied(struct pair p, uint64_t op, void *buf, size_t len, uint64_t key)
{
	void *context = CTX(3);
	struct fi_cq_err_entry outcome;

	if (op == FI_READ)
		OK(fi_read(p.a->ep, p.a->buf, len, p.a->desc, 0, (uintptr_t)buf, key, context));
	else
		OK(fi_write(p.a->ep, p.a->buf, len, p.a->desc, 0, (uintptr_t)buf, key, context));
	outcome = next_outcome(p.a->txcq);
	CHECK_EQ(outcome.op_context, context);
	/* An iWARP write completes once TCP has it, so only the connection's end tells. */
	if (op == FI_WRITE && p.a->info->ep_attr->protocol == FI_PROTO_IWARP)
		expect_event_driving(p.a->eq, FI_SHUTDOWN, &p.a->ep->fid, p.b->eq);
	else
		CHECK_NE(outcome.err, 0);
}
