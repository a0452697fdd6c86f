/* Messages and RMA of every size through rxm and rxd. */
#include "layered/stack.h"

/* Beyond rxm's limits for injection, eager sends and segmentation. */
static const size_t sizes[] = { 0, 1, 64, 200, 4096, 16385, 70000, LARGEST };

static void exercise(struct pair p)
{
	for (size_t i = 0; i < COUNT(sizes); i++) {
		move_tagged(p.a, p.b, sizes[i]);
		move_tagged(p.b, p.a, sizes[i]);
	}
	struct rma rma = { FI_WRITE, .len = 70000, .context = CTX(3), .flags = FI_COMPLETION };

	fill(p.a->buf, rma.len, 77);
	POST((turn_both(p.a, p.b), rma_with(p.a, p.b, rma)));
	finish_turning(p.a, p.b, CTX(3));
	memset(p.a->buf, 0, rma.len);
	rma.op = FI_READ;
	POST((turn_both(p.a, p.b), rma_with(p.a, p.b, rma)));
	finish_turning(p.a, p.b, CTX(3));
	CHECK_FILLED(p.b->buf, rma.len, 77);
	CHECK_FILLED(p.a->buf, rma.len, 77);
}

TEST(rdm_rxm_by_hints, .tags = HEAVY)
{
	exercise(layered_pair("ofi_rxm", true));
}

TEST(rdm_rxm_by_variable)
{
	exercise(layered_pair("ofi_rxm", false));
}

TEST(rdm_rxm_with_shared_receives, .tags = HEAVY, .env = { "FI_OFI_RXM_USE_SRX=1" }, .needs = DEV_SHARED_RECEIVES)
{
	exercise(layered_pair("ofi_rxm", false));
	if (on_sim())
		CHECK_EQ(simnic()->live(SIMNIC_SRQ), 2);
}

TEST(rdm_rxm_with_progress_thread, .tags = HEAVY, .env = { "FI_OFI_RXM_DATA_AUTO_PROGRESS=1" })
{
	exercise(layered_pair("ofi_rxm", false));
}

TEST(rdm_rxd_by_hints, .tags = HEAVY, .needs = DEV_DATAGRAMS)
{
	exercise(layered_pair("ofi_rxd", true));
}

TEST(rdm_rxd_by_variable, .needs = DEV_DATAGRAMS)
{
	exercise(layered_pair("ofi_rxd", false));
}

TEST(rdm_rxm_calls_stock, .tags = HEAVY, .env = { BESIDE_STOCK })
{
	exercise(stacked_pair(OUR_RXM, STOCK_RXM));
}

TEST(rdm_rxm_called_by_stock, .tags = HEAVY, .env = { BESIDE_STOCK })
{
	exercise(stacked_pair(STOCK_RXM, OUR_RXM));
}
