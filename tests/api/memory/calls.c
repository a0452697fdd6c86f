/* The edges and error codes of fi_mr(3). */
#include "regions.h"

/* Flags of later releases, each of which would narrow what a key allows. */
#define MR_SINGLE_USE (1ULL << 41)
#define AUTH_KEY (1ULL << 57)

TEST(mr_errors_have_their_codes)
{
	struct side *side = open_side(FI_EP_MSG, RMA);
	struct iovec iov[] = { { side->buf, 8 }, { side->buf + 8, 8 } };
	uint8_t secret = 1;
	struct fi_mr_attr keyed = {
		.mr_iov = iov, .iov_count = 1, .auth_key = &secret, .auth_key_size = 1
	};
	uint64_t flags[] = { MR_SINGLE_USE, AUTH_KEY };
	struct fid_mr *mr = NULL;

	for (size_t i = 0; i < COUNT(flags); i++)
		CHECK_EQ(fi_mr_regv(side->domain, iov, 1, FI_SEND, 0, 0, flags[i], &mr, NULL),
			 -FI_EBADFLAGS);
	CHECK_EQ(fi_mr_regv(side->domain, iov, 2, FI_SEND, 0, 0, 0, &mr, NULL), -FI_EINVAL);
	CHECK_LOG("mr_iov_limit");
	CHECK_EQ(fi_mr_regattr(side->domain, &keyed, 0, &mr), -FI_EINVAL);
	CHECK_EQ(mr, NULL);
}

TEST(mr_offset_and_advisory_flags_change_nothing, .tags = BASIC)
{
	struct pair p = msg_pair(RMA);
	uint64_t flags[] = { 0, FI_RMA_EVENT, FI_RMA_PMEM };
	struct fid_mr *mr;

	for (size_t i = 0; i < COUNT(flags); i++) {
		OK(fi_mr_reg(p.b->domain, p.b->buf, LEN, FI_REMOTE_READ, 4096, 0, flags[i], &mr, NULL));
		OWN(mr);
		fill(p.b->buf, LEN, i + 1);
		check_read(p, p.b->buf, fi_mr_key(mr), i + 1);
	}
}

TEST(mr_of_memory_that_cannot_be_pinned_is_refused, .tags = RXE)
{
	struct side *side = open_side(FI_EP_MSG, RMA);
	void *buf = map(LEN);
	struct fid_mr *mr;

	OK(mprotect(buf, LEN, PROT_READ));
	CHECK_EQ(fi_mr_reg(side->domain, buf, LEN, FI_RECV, 0, 0, 0, &mr, NULL), -FI_EFAULT);
	key_of(side, buf, LEN, FI_SEND);
	OK(munmap(buf, LEN));
	CHECK_EQ(fi_mr_reg(side->domain, buf, LEN, FI_SEND, 0, 0, 0, &mr, NULL), -FI_EFAULT);
	CHECK_EQ(LOG_LINES("cannot register", "must be mapped"), 2);
}

TEST(mr_of_no_bytes_serves_an_empty_message)
{
	struct pair p = msg_pair(DEFAULTS);
	struct fid_mr *target = register_memory(p.b, NULL, 0, FI_RECV), *source;

	OK(fi_mr_regv(p.a->domain, NULL, 0, FI_SEND, 0, 0, 0, &source, NULL));
	OWN(source);
	OK(fi_recv(p.b->ep, p.b->buf, 0, fi_mr_desc(target), 0, CTX(1)));
	OK(fi_send(p.a->ep, p.a->buf, 0, fi_mr_desc(source), 0, CTX(2)));
	expect_completion(p.a->txcq, CTX(2));
	CHECK_EQ(expect_completion(p.b->rxcq, CTX(1)).len, 0);
}

TEST(mr_raw_key_maps_to_a_working_key)
{
	struct pair p = msg_pair(RMA);
	uint8_t raw[16];
	size_t size = 0;
	uint64_t base, key;

	CHECK_EQ(fi_mr_raw_attr(p.b->mr, &base, NULL, &size, 0), -FI_ETOOSMALL);
	CHECK_EQ(size, p.b->info->domain_attr->mr_key_size);
	CHECK_EQ(fi_mr_raw_attr(p.b->mr, &base, raw, &size, FI_PEEK), -FI_EBADFLAGS);
	CHECK_EQ(fi_mr_raw_attr(p.b->mr, &base, raw, NULL, 0), -FI_EINVAL);
	size = sizeof(raw);
	OK(fi_mr_raw_attr(p.b->mr, &base, raw, &size, 0));
	CHECK_EQ(base, p.b->buf);

	CHECK_EQ(fi_mr_map_raw(p.a->domain, base, raw, size - 1, &key, 0), -FI_EINVAL);
	OK(fi_mr_map_raw(p.a->domain, base, raw, size, &key, 0));
	fill(p.b->buf, LEN, 1);
	check_read(p, p.b->buf, key, 1);
	OK(fi_mr_unmap_key(p.a->domain, key));
}

TEST(mr_needs_no_binding_enabling_or_refresh)
{
	struct pair p = msg_pair(RMA);

	CHECK_EQ(fi_mr_bind(p.a->mr, &open_cntr(p.a, FI_WAIT_NONE)->fid, FI_REMOTE_WRITE), -FI_ENOSYS);
	CHECK_EQ(fi_mr_refresh(p.a->mr, NULL, 0, 0), -FI_ENOSYS);
	OK(fi_mr_enable(p.a->mr));
	transfer(p.a, p.b, LEN);
}

/* The attributes end where an old program's would, just before a page that cannot be read. */
TEST(mr_attributes_are_read_no_further_than_the_api_version)
{
	struct side *side = open_side(FI_EP_MSG, OPTS(.version = FI_VERSION(1, 5)));
	struct iovec iov = { side->buf, 8 };
	struct fi_mr_attr attr = { .mr_iov = &iov, .iov_count = 1, .context = CTX(1) };
	size_t size = offsetof(struct fi_mr_attr, iface);
	uint8_t *end = (uint8_t *)map(2 * LEN) + LEN;
	struct fid_mr *mr;

	OK(mprotect(end, LEN, PROT_NONE));
	OK(fi_mr_regattr(side->domain, memcpy(end - size, &attr, size), 0, &mr));
	OWN(mr);
	CHECK_EQ(mr->fid.context, CTX(1));
}

/* Later headers deprecate FI_REG_MR. */
#define REG_MR (1ULL << 59)

TEST(mr_completes_on_an_eq_bound_for_that)
{
	struct side *side = open_side(FI_EP_MSG, RMA);
	struct fid_eq *eq = open_eq(side, (struct fi_eq_attr){ 0 });
	struct fid_mr *kept, *closed;
	struct fi_eq_entry entry;
	uint32_t type;

	/* The EQ is younger than the side's domain, so it could not outlive that one. */
	struct fid_domain *domain;

	OK(fi_domain(side->fabric, side->info, &domain, NULL));
	OWN(domain);
	OK(fi_domain_bind(domain, &eq->fid, REG_MR));
	OK(fi_mr_reg(domain, side->buf, 8, FI_SEND, 0, 0, 0, &closed, CTX(1)));
	OK(fi_mr_reg(domain, side->buf, 8, FI_SEND, 0, 0, 0, &kept, CTX(2)));
	OWN(kept);
	OK(fi_close(&closed->fid));
	CHECK_EQ(fi_eq_read(eq, &type, &entry, sizeof(entry), 0), sizeof(entry));
	CHECK(type == FI_MR_COMPLETE && entry.fid == &kept->fid && entry.context == CTX(2));
	expect_no_event(eq);
}
