/* A region serves every local use that its memory allows, and its key only what was asked for. */
#include "regions.h"

static const uint64_t narrow[] = { 0, FI_SEND, FI_WRITE, FI_RECV, FI_READ | FI_REMOTE_READ };

TEST(mr_of_any_access_takes_receives_and_reads)
{
	struct pair p = msg_pair(RMA);
	void *buf = map(LEN);

	for (size_t i = 0; i < COUNT(narrow); i++) {
		void *desc = fi_mr_desc(register_memory(p.b, buf, LEN, narrow[i]));

		note("access %#lx", narrow[i]);
		fill(p.a->buf, LEN, 2 * i + 1);
		OK(fi_recv(p.b->ep, buf, LEN, desc, 0, CTX(1)));
		post_send(p.a, 0, LEN, CTX(2));
		expect_completion(p.b->rxcq, CTX(1));
		expect_completion(p.a->txcq, CTX(2));
		CHECK_FILLED(buf, LEN, 2 * i + 1);

		fill(p.a->buf, LEN, 2 * i + 2);
		OK(fi_read(p.b->ep, buf, LEN, desc, 0, remote(p.a, 0), fi_mr_key(p.a->mr), CTX(3)));
		expect_completion(p.b->txcq, CTX(3));
		CHECK_FILLED(buf, LEN, 2 * i + 2);
	}
}

TEST(mr_key_has_only_the_rights_asked_for)
{
	const struct {
		uint64_t access, op;
	} denied[] = {
		{ 0, FI_READ },
		{ 0, FI_WRITE },
		{ FI_READ | FI_REMOTE_READ, FI_WRITE },
		{ ANY_ACCESS & ~FI_REMOTE_WRITE, FI_WRITE },
		{ ANY_ACCESS & ~FI_REMOTE_READ, FI_READ },
	};
	void *buf = map(LEN);

	fill(buf, LEN, 1);
	for (size_t i = 0; i < COUNT(denied); i++) {
		struct pair p = msg_pair(RMA);

		note("access %#lx", denied[i].access);
		check_denied(p, denied[i].op, buf, 64,
			     fi_mr_key(register_memory(p.b, buf, LEN, denied[i].access)));
		CHECK_FILLED(buf, LEN, 1);
		close_all();
	}
}

TEST(mr_key_reaches_no_further_than_its_range)
{
	struct pair p = msg_pair(RMA);
	void *buf = map(LEN);

	register_memory(p.b, buf, LEN, FI_REMOTE_READ);
	check_denied(p, FI_READ, buf, 101, fi_mr_key(register_memory(p.b, buf, 100, FI_REMOTE_READ)));
}

TEST(mr_of_read_only_memory_serves_sends_and_peers_reads)
{
	struct pair p = msg_pair(RMA);
	void *buf = map(LEN);

	fill(buf, LEN, 1);
	OK(mprotect(buf, LEN, PROT_READ));
	struct fid_mr *mr = register_memory(p.b, buf, LEN, FI_SEND | FI_WRITE | FI_REMOTE_READ);

	check_read(p, buf, fi_mr_key(mr), 1);
	memset(p.a->buf, 0, LEN);
	post_recv(p.a, 0, LEN, CTX(1));
	OK(fi_send(p.b->ep, buf, LEN, fi_mr_desc(mr), 0, CTX(2)));
	expect_completion(p.a->rxcq, CTX(1));
	expect_completion(p.b->txcq, CTX(2));
	CHECK_FILLED(p.a->buf, LEN, 1);
	CHECK_EQ(LOG_LINES("cannot register"), 0);
}

TEST(mr_with_no_remote_right_is_registered_once, .profile = "iwarp")
{
	struct side *side = open_side(FI_EP_MSG, RMA);
	uint64_t before = simnic()->live(SIMNIC_MR);
	struct fid_mr *first = register_memory(side, side->buf, LEN, FI_SEND | FI_READ);

	CHECK_EQ(simnic()->live(SIMNIC_MR), before + 1);
	CHECK_NE(fi_mr_key(register_memory(side, side->buf, LEN, FI_RECV)), fi_mr_key(first));
}

/* With atomics, rxm keeps its regions in a table by key. */
TEST(mr_of_no_bytes_can_be_had_twice_through_rxm)
{
	struct fi_info *hints = hints_for(FI_EP_RDM, OPTS(.provider = "rustverbs;ofi_rxm", .caps = FI_ATOMIC));
	struct side *side = open_side_on(get_info(hints, NULL, NULL, 0), DEFAULTS);

	register_memory(side, NULL, 0, ANY_ACCESS);
	register_memory(side, NULL, 0, ANY_ACCESS);
}
