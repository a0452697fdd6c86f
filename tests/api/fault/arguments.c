/* Every slot of every ops table, and arguments that are null or out of range. */
#include <limits.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_tagged.h>

#include "traffic.h"

/* No slot takes more words than this, and the C calling conventions ignore any extra. */
typedef int slot_fn(void *handle, long, long, long, long, long, long, long, long, long, long, long, long,
		    long, long, long, long);

struct table {
	size_t size;
	slot_fn *slots[];
};

/*
 * Calls each slot with nothing but its handle. One letter a slot says what must come back:
 * N for -FI_ENOSYS, E for any error that a retry cannot cure, and a dot for anything.
 * The slots that libfabric has added since 1.17 have no letter, and may answer anything.
 */
static void sweep(const char *name, void *handle, const void *ops, size_t size, const char *expected)
{
	const struct table *table = ops;

	note("%s", name);
	CHECK(table);
	CHECK_GE(table->size, size);
	for (size_t i = 0; i < (size - sizeof(*table)) / sizeof(slot_fn *); i++) {
		char letter = strlen(expected) == 1 ? *expected : i < strlen(expected) ? expected[i] : '.';

		CHECK(table->slots[i]);
		if (letter == '-')
			continue;
		int result = table->slots[i](handle, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);

		if ((letter == 'N' && result != -FI_ENOSYS) || (letter == 'E' && (result >= 0 || result == -FI_EAGAIN)))
			FAIL("slot %zu of %s returned %d", i, name, result);
	}
}
#define SWEEP(object, table, expected) sweep(#object "->" #table, object, (object)->table, sizeof(*(object)->table), expected)
/* Closing is left for the end of the case. */
#define SWEEP_FID(object) SWEEP(object, fid.ops, "-EEEEE")

static void sweep_endpoint(struct fid_ep *ep, bool has_rma)
{
	SWEEP_FID(ep);
	SWEEP(ep, ops, "EEENN..");
	SWEEP(ep, msg, "..E..E...");
	SWEEP(ep, rma, has_rma ? "..E..E..." : "N");
	SWEEP(ep, atomic, has_rma ? "E" : "N");
	SWEEP(ep, tagged, "N");
	SWEEP(ep, collective, "N");
	SWEEP(ep, cm, "EEE.EEE.E");
}

TEST(slots_of_every_table_answer_null_arguments)
{
	for (size_t i = 0; i < 2 * EP_TYPES; i++) {
		bool connected = type_of_row(i) == FI_EP_MSG;
		struct pair p = pair_of(type_of_row(i), OPTS(.srx = shared_if(i / 2), .av = true, .wait = FI_WAIT_FD,
							      .threading = i / 2 ? FI_THREAD_SAFE : FI_THREAD_DOMAIN));
		struct side *side = p.b;
		struct fid_cntr *cntr = open_cntr(side, FI_WAIT_FD);
		struct fid_ep *alias = NULL, *unbound;
		struct fid_stx *stx;

		SWEEP_FID(side->fabric);
		SWEEP(side->fabric, ops, "EEEN.E");
		SWEEP_FID(side->domain);
		SWEEP(side->domain, ops, "EEENENEEENE");
		SWEEP(side->domain, mr, "E");
		SWEEP_FID(side->mr);
		SWEEP_FID(side->av);
		SWEEP(side->av, ops, ".E..E.N");
		SWEEP_FID(side->eq);
		SWEEP(side->eq, ops, "..E..");
		SWEEP_FID(side->rxcq);
		SWEEP(side->rxcq, ops, ".");
		SWEEP_FID(cntr);
		SWEEP(cntr, ops, ".");
		OK(fi_stx_context(side->domain, side->info->tx_attr, &stx, NULL));
		OWN(stx);
		SWEEP_FID(stx);
		SWEEP(stx, ops, "EEENN..");
		if (connected) {
			SWEEP_FID(side->pep);
			SWEEP(side->pep, ops, "EEENNNN");
			SWEEP(side->pep, cm, "EENN.NENN");
		}
		transfer(p.a, p.b, 100);

		if (side->srx)
			sweep_endpoint(side->srx, false);
		OK(fi_endpoint(p.a->domain, p.a->info, &unbound, NULL));
		OWN(unbound);
		sweep_endpoint(unbound, connected);
		sweep_endpoint(enabled_ep(p.a, p.a->info, NULL), connected);
		/* Several of the sends are valid with nothing in them. */
		for (int j = 0; j < 16; j++)
			post_recv(p.b, 0, 8, NULL);
		OK(fi_ep_alias(p.a->ep, &alias, FI_TRANSMIT));
		sweep_endpoint(alias, connected);
		OK(fi_close(&alias->fid));
		sweep_endpoint(p.a->ep, connected);
	}
	CHECK_EQ(LOG_LINES("panic"), 0);
}

/* A huge or empty request may be met or refused, but must not end the process. */
#define MET_OR_REFUSED(object, call) ((call) ? (void)0 : OWN(object))

static void open_badly(struct side *s)
{
	struct fid_cq *cq;
	struct fid_eq *eq;
	struct fid_av *av;
	struct fid_cntr *cntr;
	struct fid_mr *mr;
	struct fid_ep *ep;
	struct iovec iov[2] = { { s->buf, 8 }, { s->buf + 16, 8 } };

	REFUSED(fi_cq_open(s->domain, &(struct fi_cq_attr){ .format = 99 }, &cq, NULL));
	REFUSED(fi_cq_open(s->domain, &(struct fi_cq_attr){ .wait_obj = 99 }, &cq, NULL));
	REFUSED(fi_cq_open(s->domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_FD, .wait_cond = 99 }, &cq, NULL));
	REFUSED(fi_cq_open(s->domain, &(struct fi_cq_attr){ 0 }, NULL, NULL));
	REFUSED(fi_eq_open(s->fabric, &(struct fi_eq_attr){ .wait_obj = 99 }, &eq, NULL));
	REFUSED(fi_eq_open(s->fabric, &(struct fi_eq_attr){ 0 }, NULL, NULL));
	REFUSED(fi_av_open(s->domain, &(struct fi_av_attr){ .type = 99 }, &av, NULL));
	REFUSED(fi_av_open(s->domain, &(struct fi_av_attr){ 0 }, NULL, NULL));
	REFUSED(fi_cntr_open(s->domain, &(struct fi_cntr_attr){ .events = 99 }, &cntr, NULL));
	REFUSED(fi_cntr_open(s->domain, &(struct fi_cntr_attr){ .wait_obj = 99 }, &cntr, NULL));
	REFUSED(fi_cntr_open(s->domain, &(struct fi_cntr_attr){ 0 }, NULL, NULL));
	REFUSED(fi_mr_reg(s->domain, s->buf, SIZE_MAX, FI_RECV, 0, 0, 0, &mr, NULL));
	REFUSED(fi_mr_reg(s->domain, s->buf, 8, FI_RECV, 0, 0, 0, NULL, NULL));
	REFUSED(fi_mr_regv(s->domain, NULL, 1, FI_RECV, 0, 0, 0, &mr, NULL));
	REFUSED(fi_mr_regv(s->domain, iov, SIZE_MAX, FI_RECV, 0, 0, 0, &mr, NULL));
	REFUSED(fi_endpoint(s->domain, s->info, NULL, NULL));
	REFUSED(fi_srx_context(s->domain, &(struct fi_rx_attr){ .size = SIZE_MAX }, &ep, NULL));
	REFUSED(fi_srx_context(s->domain, &(struct fi_rx_attr){ .iov_limit = SIZE_MAX }, &ep, NULL));
	MET_OR_REFUSED(cq, fi_cq_open(s->domain, &(struct fi_cq_attr){ .size = SIZE_MAX }, &cq, NULL));
	MET_OR_REFUSED(cq, fi_cq_open(s->domain, &(struct fi_cq_attr){ .flags = FI_AFFINITY, .signaling_vector = INT_MIN }, &cq, NULL));
	MET_OR_REFUSED(ep, fi_endpoint(s->domain, &(struct fi_info){ 0 }, &ep, NULL));
	MET_OR_REFUSED(eq, fi_eq_open(s->fabric, &(struct fi_eq_attr){ .size = SIZE_MAX }, &eq, NULL));
	MET_OR_REFUSED(av, fi_av_open(s->domain, &(struct fi_av_attr){ .count = SIZE_MAX }, &av, NULL));
	MET_OR_REFUSED(av, fi_av_open(s->domain, &(struct fi_av_attr){ .count = 1ULL << 40 }, &av, NULL));
}

static void describe_endpoints_badly(struct side *s)
{
	struct fi_info *info = own_info(fi_dupinfo(s->info));
	size_t *const fields[] = { &info->tx_attr->size, &info->tx_attr->iov_limit, &info->tx_attr->inject_size,
				   &info->rx_attr->size, &info->rx_attr->iov_limit };
	static const size_t values[] = { SIZE_MAX, (size_t)UINT32_MAX + 2, INT_MAX };

	for (size_t i = 0; i < COUNT(fields) * COUNT(values); i++) {
		size_t *field = fields[i % COUNT(fields)], sound = *field;
		struct fid_ep *ep;

		note("field %zu", i % COUNT(fields));
		*field = values[i / COUNT(fields)];
		REFUSED(fi_endpoint(s->domain, info, &ep, NULL));
		*field = sound;
	}
}

static void post_badly(struct side *s)
{
	struct iovec iov[64], null = { NULL, 8 };
	void *descs[COUNT(iov)];
	struct fid_ep *ep = s->ep;

	for (size_t i = 0; i < COUNT(iov); i++) {
		iov[i] = (struct iovec){ s->buf, 1 };
		descs[i] = s->desc;
	}
	for (const size_t *count = (const size_t[]){ COUNT(iov), SIZE_MAX, 0 }; *count; count++) {
		REFUSED(fi_sendv(ep, iov, descs, *count, s->peer, NULL));
		REFUSED(fi_recvv(ep, iov, descs, *count, FI_ADDR_UNSPEC, NULL));
		REFUSED(fi_readv(ep, iov, descs, *count, 0, 0, 0, NULL));
		REFUSED(fi_writemsg(ep, &(struct fi_msg_rma){ iov, descs, 1, 0, &(struct fi_rma_iov){ 0 }, *count, NULL, 0 }, 0));
		REFUSED(fi_atomicv(ep, (struct fi_ioc *)iov, descs, *count, 0, 0, 0, FI_UINT64, FI_ATOMIC_WRITE, NULL));
	}
	REFUSED(fi_send(ep, NULL, 8, NULL, s->peer, NULL));
	REFUSED(fi_inject(ep, NULL, 8, s->peer));
	REFUSED(fi_sendv(ep, NULL, descs, 1, s->peer, NULL));
	REFUSED(fi_sendv(ep, &null, NULL, 1, s->peer, NULL));
	REFUSED(fi_sendmsg(ep, &(struct fi_msg){ &null, descs, 1, s->peer, NULL, 0 }, FI_INJECT | FI_MORE));
	REFUSED(fi_recvv(ep, NULL, descs, 1, FI_ADDR_UNSPEC, NULL));
	REFUSED(fi_inject_write(ep, NULL, 8, 0, 0, 0));
	REFUSED(fi_readmsg(ep, &(struct fi_msg_rma){ iov, descs, 1, 0, NULL, 1, NULL, 0 }, 0));
	REFUSED(fi_writemsg(ep, &(struct fi_msg_rma){ iov, descs, 1, 0, NULL, 0, NULL, 0 }, 0));
	REFUSED(fi_atomic(ep, NULL, 1, s->desc, 0, 0, 0, FI_UINT64, FI_ATOMIC_WRITE, NULL));
	REFUSED(fi_atomic(ep, s->buf, 1, s->desc, 0, 0, 0, -1, -1, NULL));
	REFUSED(fi_fetch_atomic(ep, s->buf, 1, s->desc, NULL, NULL, 0, 0, 0, FI_UINT64, FI_SUM, NULL));
	REFUSED(fi_compare_atomic(ep, s->buf, 1, s->desc, NULL, NULL, s->buf, s->desc, 0, 0, 0, FI_UINT64, FI_CSWAP, NULL));
	REFUSED(recv_with(s, 0, 8, NULL, FI_MULTI_RECV));
	REFUSED(send_with(s, 0, 8, NULL, FI_TRIGGER));
	if (s->info->ep_attr->type == FI_EP_DGRAM)
		for (const fi_addr_t *to = (const fi_addr_t[]){ 1, 1ULL << 32, 1ULL << 63, FI_ADDR_UNSPEC, 0 }; *to; to++)
			REFUSED(fi_inject(ep, "lost", 4, *to));
}

static void control_badly(struct side *s)
{
	struct fid *const fids[] = { &s->fabric->fid, &s->domain->fid, &s->eq->fid, &s->rxcq->fid,
				     &s->av->fid,     &s->mr->fid,     &s->ep->fid };
	struct fid_ep *fresh = bound_ep(s, s->info, NULL);
	uint8_t junk[128];
	size_t len = sizeof(junk);

	fill(junk, sizeof(junk), 1);
	for (size_t i = 0; i < COUNT(fids); i++) {
		for (int command = -1; command < 32; command++)
			if (command != FI_ENABLE && command != FI_UNMAP_KEY)
				REFUSED(fi_control(fids[i], command, NULL));
		REFUSED(fi_open_ops(fids[i], "absent", 0, (void **)junk, NULL));
		REFUSED(fi_open_ops(fids[i], "rustverbs_cq_ops_1", 0, NULL, NULL));
		REFUSED(fi_ep_bind(fresh, fids[i], UINT64_MAX));
	}
	REFUSED(fi_trywait(s->fabric, NULL, 1));
	REFUSED(fi_trywait(s->fabric, (struct fid *[]){ NULL }, 1));
	REFUSED(fi_trywait(s->fabric, (struct fid *[]){ &s->mr->fid }, 1));
	REFUSED(fi_trywait(s->fabric, (struct fid *[]){ &s->rxcq->fid }, -1));
	REFUSED(fi_getname(&s->ep->fid, NULL, &len));
	REFUSED(fi_setname(&fresh->fid, junk, 1));
	REFUSED(fi_setname(&fresh->fid, NULL, 16));
	REFUSED(fi_connect(fresh, junk, NULL, 0));
	REFUSED(fi_connect(fresh, name_of(&s->ep->fid).bytes, NULL, 8));
	REFUSED(fi_accept(fresh, NULL, 0));
	REFUSED(fi_av_insert(s->av, NULL, 1, NULL, 0, NULL));
	REFUSED(fi_av_remove(s->av, NULL, 1, 0));
	REFUSED(fi_av_remove(s->av, &(fi_addr_t){ 1ULL << 32 }, 1, 0));
	REFUSED(fi_av_lookup(s->av, FI_ADDR_NOTAVAIL, junk, &len));
	REFUSED(fi_eq_write(s->eq, FI_NOTIFY, NULL, 8, 0));
	REFUSED(fi_eq_write(s->eq, FI_NOTIFY, junk, SIZE_MAX, 0));
	REFUSED(fi_cq_read(s->rxcq, NULL, 1));
	REFUSED(fi_cq_readerr(s->rxcq, NULL, 0));
	CHECK(fi_cq_strerror(s->rxcq, INT_MIN, NULL, (char *)junk, 1));
	CHECK(fi_eq_strerror(s->eq, INT_MIN, NULL, (char *)junk, 0));
	if (s->pep) {
		REFUSED(fi_reject(s->pep, &s->ep->fid, NULL, 0));
		REFUSED(fi_pep_bind(s->pep, &s->rxcq->fid, 0));
	}
}

TEST(arguments_out_of_range_are_refused_and_lose_nothing)
{
	for (size_t i = 0; i < EP_TYPES; i++) {
		struct pair p = pair_of(type_of_row(i), OPTS(.av = true, .wait = FI_WAIT_FD));
		struct fi_cq_data_entry entry;

		post_recv(p.b, 1024, 8, CTX(1));
		post_send(p.a, 0, 8, CTX(2));
		expect_completion(p.a->txcq, CTX(2));
		open_badly(p.b);
		describe_endpoints_badly(p.b);
		post_badly(p.b);
		control_badly(p.b);
		EVENTUALLY(fi_cq_read(p.b->rxcq, &entry, SIZE_MAX) == 1);
		CHECK_EQ(entry.op_context, CTX(1));
		transfer(p.b, p.a, 100);
		transfer(p.a, p.b, 100);
	}
	CHECK_EQ(LOG_LINES("panic"), 0);
}
