/* Fails each verbs call of a whole lifecycle in turn: no crash, hang or leak may follow. */
#include <setjmp.h>

#include "heap.h"
#include "traffic.h"

static jmp_buf abandon;

/* Only the planted failure excuses an error, and -FI_EAGAIN would promise too much. */
static void must(const char *text, long result)
{
	if (result >= 0)
		return;
	if (!simnic()->failed_call() || result == -FI_EAGAIN)
		FAIL("%s: %s", text, fi_strerror(-result));
	longjmp(abandon, 1);
}
#define TRY(call) must(#call, call)
#define OPEN(object, call) (TRY(call), OWN(object))

static enum fi_ep_type type;
static bool shared;
static uint8_t memory[2][2048];

static struct side *try_side(int which)
{
	struct side *side = zeroed(sizeof(*side));
	struct opts opts = { .srx = shared, .caps = type == FI_EP_MSG ? FI_RMA : FI_MULTICAST | FI_SOURCE };
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_DATA, .wait_obj = FI_WAIT_FD, .size = 4 };

	TRY(fi_getinfo(API_VERSION, type == FI_EP_MSG ? test_addr() : "239.1.2.7", NULL,
		       (type == FI_EP_MSG ? FI_SOURCE : 0) | (which ? 0 : RESCAN), hints_for(type, &opts), &side->info));
	own_info(side->info);
	OPEN(side->fabric, fi_fabric(side->info->fabric_attr, &side->fabric, NULL));
	OPEN(side->eq, fi_eq_open(side->fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_FD }, &side->eq, NULL));
	OPEN(side->domain, fi_domain(side->fabric, side->info, &side->domain, NULL));
	OPEN(side->txcq, fi_cq_open(side->domain, &cq, &side->txcq, NULL));
	OPEN(side->rxcq, fi_cq_open(side->domain, &cq, &side->rxcq, NULL));
	OPEN(side->av, fi_av_open(side->domain, &(struct fi_av_attr){ 0 }, &side->av, NULL));
	if (shared)
		OPEN(side->srx, fi_srx_context(side->domain, side->info->rx_attr, &side->srx, NULL));
	side->buf = memory[which];
	OPEN(side->mr, fi_mr_reg(side->domain, side->buf, sizeof(*memory), ANY_ACCESS, 0, 0, 0, &side->mr, NULL));
	side->desc = fi_mr_desc(side->mr);
	return side;
}

static void try_endpoint(struct side *side, struct fi_info *info)
{
	struct fid_cntr *cntr;

	info->ep_attr->rx_ctx_cnt = side->info->ep_attr->rx_ctx_cnt;
	OPEN(cntr, fi_cntr_open(side->domain, &(struct fi_cntr_attr){ .wait_obj = FI_WAIT_UNSPEC }, &cntr, NULL));
	OPEN(side->ep, fi_endpoint(side->domain, info, &side->ep, NULL));
	TRY(fi_ep_bind(side->ep, &side->eq->fid, 0));
	TRY(fi_ep_bind(side->ep, &side->av->fid, 0));
	TRY(fi_ep_bind(side->ep, &side->txcq->fid, FI_TRANSMIT));
	TRY(fi_ep_bind(side->ep, &side->rxcq->fid, FI_RECV));
	TRY(fi_ep_bind(side->ep, &cntr->fid, FI_RECV));
	if (shared)
		TRY(fi_ep_bind(side->ep, &side->srx->fid, 0));
	TRY(fi_enable(side->ep));
	TRY(recv_with(side, 0, 1024, CTX(1), 0));
}

/* An error on either EQ, or an early end of the connection, abandons the lifecycle. */
static struct fi_info *try_event(struct side *side, uint32_t wanted, struct side *other)
{
	union {
		struct fi_eq_cm_entry connection;
		struct fi_eq_entry join;
	} entry;
	uint32_t event;
	ssize_t result;

	EVENTUALLY((result = fi_eq_read(other->eq, &event, &entry, sizeof(entry), FI_PEEK)) == -FI_EAVAIL ||
		   (result = fi_eq_read(side->eq, &event, &entry, sizeof(entry), 0)) != -FI_EAGAIN);
	TRY(result);
	TRY(event == wanted ? 0 : -FI_ECONNABORTED);
	return event == FI_CONNREQ ? own_info(entry.connection.info) : NULL;
}

static void try_connect(struct side *a, struct side *b)
{
	OPEN(b->pep, fi_passive_ep(b->fabric, b->info, &b->pep, NULL));
	TRY(fi_pep_bind(b->pep, &b->eq->fid, 0));
	TRY(fi_listen(b->pep));
	try_endpoint(a, a->info);
	TRY(fi_connect(a->ep, name_of(&b->pep->fid).bytes, NULL, 0));
	TRY(fi_reject(b->pep, try_event(b, FI_CONNREQ, a)->handle, NULL, 0));
	expect_eq_error(a->eq, &a->ep->fid, NULL);
	try_endpoint(a, a->info);
	TRY(fi_connect(a->ep, name_of(&b->pep->fid).bytes, NULL, 0));
	try_endpoint(b, try_event(b, FI_CONNREQ, a));
	TRY(fi_accept(b->ep, NULL, 0));
	try_event(a, FI_CONNECTED, b);
	try_event(b, FI_CONNECTED, a);
}

static void try_datagrams(struct side *a, struct side *b)
{
	struct fid_mc *mc;

	try_endpoint(a, a->info);
	try_endpoint(b, b->info);
	TRY(fi_av_insert(a->av, name_of(&b->ep->fid).bytes, 1, &a->peer, 0, NULL) == 1 ? 0 : -FI_EINVAL);
	OPEN(mc, fi_join(b->ep, b->info->dest_addr, 0, &mc, NULL));
	try_event(b, FI_JOIN_COMPLETE, a);
}

static void lifecycle(void)
{
	struct side *a = try_side(0), *b = try_side(1);

	(type == FI_EP_MSG ? try_connect : try_datagrams)(a, b);
	TRY(fi_trywait(b->fabric, (struct fid *[]){ &b->rxcq->fid }, 1));
	fill(a->buf, 1000, 1);
	TRY(send_with(a, 0, 1000, CTX(2), FI_MORE));
	TRY(-next_outcome(a->txcq).err);
	TRY(-next_outcome(b->rxcq).err);
	CHECK_FILLED(b->buf, 1000, 1);
	TRY(recv_with(b, 0, 1024, CTX(3), 0));
	TRY(fi_inject(a->ep, "last", 5, a->peer));
	if (type == FI_EP_MSG) {
		TRY(rma_with(a, b, (struct rma){ FI_READ, .len = 8 }));
		TRY(fi_shutdown(b->ep, 0));
	}
}

struct result {
	bool failed;
	int64_t blocks;
};
static uint64_t nth;

/* After the failure, a second lifecycle shows that nothing in the process is left broken. */
static void fail_once(struct peer parent)
{
	load_providers();
	simnic()->fail_nth(SIMNIC_ANY_CALL, nth, nth % 2 ? ENOMEM : EIO);
	if (!setjmp(abandon))
		lifecycle();
	close_all();
	struct result result = { .failed = simnic()->failed_call() };

	note("call %d: %s", (int)nth, result.failed ? simnic()->failed_call() : "none");
	check_sim_clean();
	simnic()->fail_nth(SIMNIC_ANY_CALL, 0, 0);
	lifecycle();
	close_all();
	check_sim_clean();
	result.blocks = heap().blocks;
	tell(parent, &result, sizeof(result));
}

/* Each run is a new process, so that the calls of device discovery are among those failed. */
static struct result run_failing(uint64_t call)
{
	struct result result;

	nth = call;
	struct peer child = spawn(fail_once);

	hear(child, &result, sizeof(result));
	join(child);
	return result;
}

static void fail_each(enum fi_ep_type ep_type, bool with_srx)
{
	type = ep_type;
	shared = with_srx;
	struct result result, clean = run_failing(0);

	while ((result = run_failing(nth + 1)).failed)
		CHECK_LE(result.blocks, clean.blocks);
	CHECK_GE(nth, 30);
	CHECK_EQ(LOG_LINES("panic"), 0);
}

#define EACH_CALL .tags = SIM | HEAVY, .timeout = 180

TEST(each_call_fails_on_connections, EACH_CALL)
{
	fail_each(FI_EP_MSG, false);
}

TEST(each_call_fails_on_connections_sharing_receives, EACH_CALL, .needs = DEV_SHARED_RECEIVES)
{
	fail_each(FI_EP_MSG, true);
}

TEST(each_call_fails_on_datagrams, EACH_CALL, .needs = DEV_MULTICAST)
{
	fail_each(FI_EP_DGRAM, false);
}

TEST(each_call_fails_on_datagrams_sharing_receives, EACH_CALL, .needs = DEV_MULTICAST | DEV_SHARED_RECEIVES)
{
	fail_each(FI_EP_DGRAM, true);
}
