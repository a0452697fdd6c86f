/* The QP state machine, and the attributes that each transition needs and allows. */
#include "nic.h"

struct masks {
	int required, optional;
};

#define RC_INIT (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
#define UD_INIT (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)
#define RC_RTR                                                                                     \
	(IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |                           \
	 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RC_RTS                                                                                     \
	(IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |                    \
	 IBV_QP_MAX_QP_RD_ATOMIC)
#define RC_RUNNING (IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER)
#define UD_RUNNING (IBV_QP_CUR_STATE | IBV_QP_QKEY)

/* Any state may also go to RESET or ERR, with no attribute. */
static const struct transition {
	enum ibv_qp_state from, to;
	struct masks rc, ud;
} transitions[] = {
	{ IBV_QPS_RESET, IBV_QPS_INIT, { RC_INIT, 0 }, { UD_INIT, 0 } },
	{ IBV_QPS_INIT, IBV_QPS_INIT, { 0, RC_INIT }, { 0, UD_INIT } },
	{ IBV_QPS_INIT, IBV_QPS_RTR, { RC_RTR, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX },
	  { 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY } },
	{ IBV_QPS_RTR, IBV_QPS_RTS, { RC_RTS, RC_RUNNING }, { IBV_QP_SQ_PSN, UD_RUNNING } },
	{ IBV_QPS_RTS, IBV_QPS_RTS, { 0, RC_RUNNING }, { 0, UD_RUNNING } },
	{ IBV_QPS_SQE, IBV_QPS_RTS, { 0, 0 }, { 0, UD_RUNNING } },
};

static const struct masks *masks_for(const struct qp *qp, enum ibv_qp_state to)
{
	static const struct masks none;

	if (to == IBV_QPS_RESET || to == IBV_QPS_ERR)
		return &none;
	for (size_t i = 0; i < sizeof(transitions) / sizeof(*transitions); i++)
		if (transitions[i].from == qp->state && transitions[i].to == to)
			return qp->ibv.qp_type == IBV_QPT_RC ? &transitions[i].rc : &transitions[i].ud;
	return NULL;
}

/* The attributes whose values the device cannot take. */
static int out_of_range(const struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
#define UNLESS(bit, valid) (mask & (bit) && !(valid) ? (bit) : 0)
	return UNLESS(IBV_QP_PORT, port_of(qp->ibv.context, attr->port_num)) |
	       UNLESS(IBV_QP_PKEY_INDEX, attr->pkey_index < pkey_count()) |
	       UNLESS(IBV_QP_PATH_MTU, attr->path_mtu >= IBV_MTU_256 && attr->path_mtu <= profile.mtu) |
	       UNLESS(IBV_QP_MAX_DEST_RD_ATOMIC, attr->max_dest_rd_atomic <= MAX_RD_ATOMIC) |
	       UNLESS(IBV_QP_MAX_QP_RD_ATOMIC, attr->max_rd_atomic <= MAX_RD_ATOMIC) |
	       UNLESS(IBV_QP_MIN_RNR_TIMER, attr->min_rnr_timer < 32) |
	       UNLESS(IBV_QP_TIMEOUT, attr->timeout < 32) |
	       UNLESS(IBV_QP_RETRY_CNT, attr->retry_cnt < 8) |
	       UNLESS(IBV_QP_RNR_RETRY, attr->rnr_retry < 8);
#undef UNLESS
}

static void store(struct ibv_qp_attr *kept, const struct ibv_qp_attr *attr, int mask)
{
#define STORE(bit, field) if (mask & (bit)) kept->field = attr->field
	STORE(IBV_QP_PORT, port_num);
	STORE(IBV_QP_PKEY_INDEX, pkey_index);
	STORE(IBV_QP_ACCESS_FLAGS, qp_access_flags);
	STORE(IBV_QP_QKEY, qkey);
	STORE(IBV_QP_AV, ah_attr);
	STORE(IBV_QP_PATH_MTU, path_mtu);
	STORE(IBV_QP_DEST_QPN, dest_qp_num);
	STORE(IBV_QP_RQ_PSN, rq_psn);
	STORE(IBV_QP_SQ_PSN, sq_psn);
	STORE(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
	STORE(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic);
	STORE(IBV_QP_MIN_RNR_TIMER, min_rnr_timer);
	STORE(IBV_QP_TIMEOUT, timeout);
	STORE(IBV_QP_RETRY_CNT, retry_cnt);
	STORE(IBV_QP_RNR_RETRY, rnr_retry);
#undef STORE
}

static void flush(struct qp *qp)
{
	flush_receives(qp);
	qp->flush_due = true;
	waitlist_add(&noted, qp->ibv.qp_num);
}

void qp_enter_error(struct qp *qp)
{
	if (qp->state == IBV_QPS_ERR)
		return;
	qp->state = IBV_QPS_ERR;
	flush(qp);
	if (qp->ibv.srq)
		qp_leave_srq(qp);
	note_waiters(&qp->waiters);
}

bool qp_flushes_lazily(const struct qp *qp)
{
	/* irdma's library asks for another flush, if the program has told it of the error. */
	return profile.lazy_flush && !(profile.reflush && qp->ibv.state == IBV_QPS_ERR);
}

void qp_force_error(uint32_t qp_num)
{
	struct qp *qp = qp_lock_receives(qp_num);

	if (!qp)
		return;
	qp_enter_error(qp);
	spin_unlock(&qp->slot->receive_lock);
	wake_noted();
}

void qp_reset(struct qp *qp)
{
	qp->state = IBV_QPS_RESET;
	qp->heard_from_peer = false;
	qp->flush_due = false;
	/* The buffer of a message that had half arrived is lost. */
	if (qp->holds_shared_receive)
		((struct srq *)qp->ibv.srq)->queue.polled++;
	qp->holds_shared_receive = false;
	drop_pending_sends(qp);
	cq_drop_entries(qp->ibv.send_cq, qp);
	cq_drop_entries(qp->ibv.recv_cq, qp);
	qp->sends_posted = qp->sends_finished = qp->sends_freed = 0;
	qp->receives.count = qp->receives.posted = qp->receives.polled = 0;
	note_waiters(&qp->waiters);
}

static void enter_state(struct qp *qp, enum ibv_qp_state to)
{
	if (to == IBV_QPS_ERR && qp->state == IBV_QPS_ERR) {
		flush(qp);
	} else if (to == IBV_QPS_ERR) {
		qp_enter_error(qp);
	} else if (to == IBV_QPS_RESET) {
		qp_reset(qp);
	} else {
		qp->state = to;
		note_waiters(&qp->waiters);
	}
	qp->ibv.state = to;
}

/* An iWARP QP has no attributes of a path. Only a connection makes it ready, and only once. */
static int modify_stream(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	if (!(mask & IBV_QP_STATE))
		return 0;
	/* Soft-iWARP flushes on entering the error state, and never again. */
	if (attr->qp_state == IBV_QPS_ERR && qp->state == IBV_QPS_ERR && !profile.reflush)
		qp->ibv.state = IBV_QPS_ERR;
	else if (attr->qp_state == IBV_QPS_ERR || attr->qp_state == IBV_QPS_SQD)
		enter_state(qp, IBV_QPS_ERR);
	else if (attr->qp_state < IBV_QPS_RTS && qp->state < IBV_QPS_RTS)
		enter_state(qp, attr->qp_state);
	else if (attr->qp_state != qp->state)
		return EINVAL;
	return 0;
}

static int modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	enum ibv_qp_state from = qp->state, to = mask & IBV_QP_STATE ? attr->qp_state : from;
	const struct masks *masks = masks_for(qp, to);
	int error;

	/* The QP can fail at any moment, so a program that did not know has broken no rule. */
	if (from == IBV_QPS_ERR && qp->ibv.state != IBV_QPS_ERR && to != IBV_QPS_RESET &&
	    (to != IBV_QPS_ERR || mask & ~IBV_QP_STATE))
		return EINVAL;
	/* mlx5 picks its firmware command by the state that it knows, which only a query updates. */
	if (from == IBV_QPS_SQE && to == IBV_QPS_RTS && qp->ibv.state != from && !(mask & IBV_QP_CUR_STATE))
		return EINVAL;
	if (!masks)
		return violation(EINVAL, "ibv_modify_qp: no transition from state %d to %d", from, to);

	int missing = masks->required & ~mask;
	int forbidden = mask & ~(masks->required | masks->optional | IBV_QP_STATE);
	int invalid = out_of_range(qp, attr, mask);

	if (missing || forbidden || invalid)
		return violation(EINVAL,
				 "ibv_modify_qp: from state %d to %d, attributes %#x are missing, "
				 "%#x not allowed and %#x out of range",
				 from, to, missing, forbidden, invalid);
	if (mask & IBV_QP_AV && (error = path_resolve(&qp->path, qp->ibv.context, &attr->ah_attr)))
		return error;

	store(&qp->attr, attr, mask);
	if (mask & IBV_QP_PORT)
		qp->port = port_of(qp->ibv.context, attr->port_num);
	if (to == IBV_QPS_INIT || to == IBV_QPS_RTR)
		qp->ece_in_effect = qp->ece_wanted;
	enter_state(qp, to);
	return 0;
}

int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask)
{
	struct qp *qp = (struct qp *)ibv;

	if (enter(SIMNIC_ibv_modify_qp))
		return errno;
	qp_lock_both(qp);
	int error = profile.iwarp ? modify_stream(qp, attr, mask) : modify(qp, attr, mask);

	qp_unlock_both(qp);
	return error ? fail_code(error) : 0;
}
