/* Reliable datagram endpoints that libfabric's rxm and rxd build on the provider. */
#include <rdma/fi_tagged.h>

#include "traffic.h"

/* Beyond rxm's limits for injection, eager sends and segmentation. */
static const size_t sizes[] = { 0, 1, 64, 200, 4096, 16385, 70000, 300000 };
#define LARGEST 300000

static void as_rdm(struct fi_info *hints)
{
	hints->mode = 0;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
}

/* With no name asked for, FI_PROVIDER must lead to the same stack. */
static struct side *open_rdm(const char *asked, const char *stack)
{
	struct opts opts = { .provider = asked, .caps = FI_TAGGED | FI_RMA, .one_cq = true,
			     .buf_size = LARGEST, .tune = as_rdm };
	const char *node = strstr(stack, "rxm") ? test_addr() : NULL;
	struct fi_info *info = get_info(hints_for(FI_EP_RDM, &opts), node, NULL, node ? FI_SOURCE : 0);

	CHECK_STR(info->fabric_attr->prov_name, stack);
	struct side *side = open_side_on(info, &opts);

	enabled_ep(side, info, NULL);
	return side;
}

static struct pair introduce(struct side *a, struct side *b)
{
	a->peer = insert(a, name_of(&b->ep->fid));
	b->peer = insert(b, name_of(&a->ep->fid));
	check_same_name(lookup(a->av, a->peer), name_of(&b->ep->fid));
	CHECK_EQ(a->info->domain_attr->mode, 0);
	return (struct pair){ a, b };
}

/* Both layers make progress only inside calls, so each wait turns both ends. */
static void turn(struct side *a, struct side *b)
{
	fi_cq_read(a->txcq, NULL, 0);
	fi_cq_read(b->txcq, NULL, 0);
}

static struct fi_cq_err_entry finish(struct side *side, struct side *other, void *context)
{
	struct fi_cq_err_entry outcome;

	EVENTUALLY((turn(side, other), poll_outcome(side->txcq, &outcome)));
	CHECK_EQ(-outcome.err, 0);
	CHECK_EQ(outcome.op_context, context);
	return outcome;
}

static void move(struct side *from, struct side *to, size_t len)
{
	note("%zu bytes", len);
	fill(from->buf, len, len);
	OK(fi_trecv(to->ep, to->buf, LARGEST, to->desc, FI_ADDR_UNSPEC, len, 0, CTX(1)));
	POST((turn(from, to), fi_tsend(from->ep, from->buf, len, from->desc, from->peer, len, CTX(2))));
	CHECK_EQ(finish(to, from, CTX(1)).len, len);
	finish(from, to, CTX(2));
	CHECK_FILLED(to->buf, len, len);
}

static void exercise(struct pair p)
{
	for (size_t i = 0; i < COUNT(sizes); i++) {
		move(p.a, p.b, sizes[i]);
		move(p.b, p.a, sizes[i]);
	}
	struct rma rma = { FI_WRITE, .len = 70000, .context = CTX(3), .flags = FI_COMPLETION };

	fill(p.a->buf, rma.len, 77);
	POST((turn(p.a, p.b), rma_with(p.a, p.b, rma)));
	finish(p.a, p.b, CTX(3));
	memset(p.a->buf, 0, rma.len);
	rma.op = FI_READ;
	POST((turn(p.a, p.b), rma_with(p.a, p.b, rma)));
	finish(p.a, p.b, CTX(3));
	CHECK_FILLED(p.b->buf, rma.len, 77);
	CHECK_FILLED(p.a->buf, rma.len, 77);
}

static struct pair layered(const char *utility, bool by_hints)
{
	static char stack[64];

	snprintf(stack, sizeof(stack), "%s;%s", provider_name(), utility);
	if (by_hints)
		unsetenv("FI_PROVIDER");
	else
		setenv("FI_PROVIDER", stack, 1);
	struct side *a = open_rdm(by_hints ? stack : NULL, stack);

	return introduce(a, open_rdm(by_hints ? stack : NULL, stack));
}

TEST(rdm_rxm_by_hints, .tags = HEAVY)
{
	exercise(layered("ofi_rxm", true));
}

TEST(rdm_rxm_by_variable)
{
	exercise(layered("ofi_rxm", false));
}

TEST(rdm_rxm_with_shared_receives, .tags = HEAVY, .env = { "FI_OFI_RXM_USE_SRX=1" })
{
	exercise(layered("ofi_rxm", false));
	if (on_sim())
		CHECK_EQ(simnic()->live(SIMNIC_SRQ), 2);
}

TEST(rdm_rxm_with_progress_thread, .tags = HEAVY, .env = { "FI_OFI_RXM_DATA_AUTO_PROGRESS=1" })
{
	exercise(layered("ofi_rxm", false));
}

TEST(rdm_rxd_by_hints, .tags = HEAVY)
{
	exercise(layered("ofi_rxd", true));
}

TEST(rdm_rxd_by_variable)
{
	exercise(layered("ofi_rxd", false));
}

/* Stock needs the smaller universe to fit its CQ on Soft-RoCE. */
#define BESIDE_STOCK { "FI_PROVIDER=verbs,rustverbs", "FI_UNIVERSE_SIZE=16" }

static void beside_stock(const char *first, const char *second)
{
	struct side *a = open_rdm(first, first);

	exercise(introduce(a, open_rdm(second, second)));
}

TEST(rdm_rxm_calls_stock, .tags = HEAVY, .env = BESIDE_STOCK)
{
	beside_stock("rustverbs;ofi_rxm", "verbs;ofi_rxm");
}

TEST(rdm_rxm_called_by_stock, .tags = HEAVY, .env = BESIDE_STOCK)
{
	beside_stock("verbs;ofi_rxm", "rustverbs;ofi_rxm");
}

TEST(rdm_rxm_injects_before_close_arrive, .tags = HEAVY)
{
	struct pair p = layered("ofi_rxm", false);

	move(p.a, p.b, 1);
	for (int i = 0; i < 20; i++) {
		post_recv(p.b, 8 * i, 8, CTX(i));
		POST(fi_inject(p.a->ep, &(uint64_t){ i }, 8, p.a->peer));
	}
	CLOSE(p.a->ep);
	for (int i = 0; i < 20; i++) {
		expect_completion(p.b->rxcq, CTX(i));
		CHECK_EQ(((uint64_t *)p.b->buf)[i], i);
	}
}

/* rxm dereferences the context of every error entry, and an inject has none. */
TEST(rdm_rxm_survives_a_failed_inject, .tags = HEAVY)
{
	struct pair p = layered("ofi_rxm", false);
	struct fi_cq_err_entry outcome;

	move(p.a, p.b, 1);
	POST(fi_inject_write(p.a->ep, "lost", 4, p.a->peer, remote(p.b, 0), wrong_key(p.b)));
	for (int64_t until = now_ms() + 500; keep_waiting(until);) {
		poll_outcome(p.a->txcq, &outcome);
		poll_outcome(p.b->txcq, &outcome);
	}
	/* Only FI_SHUTDOWN makes rxm drop the broken connection and open another. */
	move(p.a, p.b, 64);
}
