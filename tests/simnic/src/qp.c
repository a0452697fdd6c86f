/* Creating, finding and destroying queue pairs. */
#include "nic.h"

struct table qp_table = TABLE_OF(struct qp_slot);
atomic_bool reuse_qp_numbers;

static inline struct qp *lock_if_present(struct qp_slot *slot, spinlock *lock, uint32_t qp_num)
{
	spin_lock(lock);
	if (slot->qp && slot->qp->ibv.qp_num == qp_num)
		return slot->qp;
	spin_unlock(lock);
	return NULL;
}

struct qp *qp_lock_sends(uint32_t qp_num)
{
	struct qp_slot *slot = table_slot(&qp_table, qp_num);

	return slot ? lock_if_present(slot, &slot->send_lock, qp_num) : NULL;
}

struct qp *qp_lock_receives(uint32_t qp_num)
{
	struct qp_slot *slot = table_slot(&qp_table, qp_num);

	return slot ? lock_if_present(slot, &slot->receive_lock, qp_num) : NULL;
}

void qp_lock_both(struct qp *qp)
{
	spin_lock(&qp->slot->send_lock);
	spin_lock(&qp->slot->receive_lock);
}

void qp_unlock_both(struct qp *qp)
{
	spin_unlock(&qp->slot->receive_lock);
	spin_unlock(&qp->slot->send_lock);
	wake_noted();
}

void qp_for_each(void (*visit)(uint32_t qp_num))
{
	for (uint32_t index = 0; index < qp_table.used; index++) {
		visit(((struct slot *)table_slot(&qp_table, index))->number);
		wake_noted();
	}
}

void qp_raise(struct qp *qp, enum ibv_event_type type)
{
	raise_async(qp->ibv.context,
		    (struct ibv_async_event){ .element.qp = &qp->ibv, .event_type = type });
}

size_t qp_describe_all(struct simnic_qp *list, size_t room)
{
	size_t count = 0;

	for (uint32_t index = 0; index < qp_table.used; index++) {
		struct qp *qp = qp_lock_receives(((struct slot *)table_slot(&qp_table, index))->number);

		if (!qp)
			continue;
		if (count < room) {
			list[count] = (struct simnic_qp){ qp->ibv.qp_num, qp->ibv.qp_type, qp->ece_in_effect, qp->attr };
			list[count].attr.qp_state = qp->state;
		}
		count++;
		spin_unlock(&qp->slot->receive_lock);
	}
	return count;
}

/* Programs probe a device's limits by asking for too much, so that breaks no rule. */
static int check_request(const struct ibv_pd *pd, const struct ibv_qp_init_attr *init)
{
	const struct ibv_qp_cap *cap = &init->cap;

	if (init->qp_type != IBV_QPT_RC && (init->qp_type != IBV_QPT_UD || profile.no_ud))
		return EOPNOTSUPP;
	if (!init->send_cq || !init->recv_cq)
		return violation(EINVAL, "ibv_create_qp: a CQ is missing");
	if (init->send_cq->context != pd->context || init->recv_cq->context != pd->context ||
	    (init->srq && init->srq->context != pd->context))
		return violation(EINVAL, "ibv_create_qp: a CQ or SRQ of another context");
	if (cap->max_send_wr > profile.max.wr || cap->max_send_sge > profile.max.sge ||
	    (cap->max_inline_data > profile.max.inline_data && !profile.no_inline))
		return EINVAL;
	if (!init->srq && (cap->max_recv_wr > profile.max.wr || cap->max_recv_sge > profile.max.sge))
		return EINVAL;
	return 0;
}

static void hold_parents(struct ibv_qp *qp, int change)
{
	hold_pd(qp->pd, change);
	((struct cq *)qp->send_cq)->users += change;
	((struct cq *)qp->recv_cq)->users += change;
	if (qp->srq)
		((struct srq *)qp->srq)->users += change;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	int error = enter(SIMNIC_ibv_create_qp);

	if (error)
		return fail_null(error);
	if ((error = check_request(pd, init)))
		return error == EINVAL && profile.silent_errno ? NULL : fail_null(error);

	struct qp_slot *slot = table_claim(&qp_table, reuse_qp_numbers);

	if (!slot)
		return fail_null(ENOMEM);
	/* hfi1 grants the QP and reports that it has no inline data. */
	if (profile.no_inline)
		init->cap.max_inline_data = 0;
	if (init->srq)
		init->cap.max_recv_wr = init->cap.max_recv_sge = 0;

	struct qp *qp = object_new(SIMNIC_QP, sizeof(*qp));

	qp->ibv = (struct ibv_qp){
		.context = pd->context,
		.qp_context = init->qp_context,
		.pd = pd,
		.send_cq = init->send_cq,
		.recv_cq = init->recv_cq,
		.srq = init->srq,
		.qp_num = slot->slot.number,
		.qp_type = init->qp_type,
	};
	qp->slot = slot;
	qp->attr.cap = init->cap;
	qp->signal_all = init->sq_sig_all;
	if (profile.flush_unsignalled)
		qp->silent_ids = heap_alloc((init->cap.max_send_wr + 1) * sizeof(*qp->silent_ids));
	receive_queue_init(&qp->receives, init->cap.max_recv_wr, init->cap.max_recv_sge);
	hold_parents(&qp->ibv, 1);

	qp_lock_both(qp);
	slot->qp = qp;
	qp_unlock_both(qp);
	return &qp->ibv;
}

int ibv_destroy_qp(struct ibv_qp *ibv)
{
	struct qp *qp = (struct qp *)ibv;

	if (enter(SIMNIC_ibv_destroy_qp))
		return errno;
	if (qp->groups)
		return violation(EBUSY, "ibv_destroy_qp: still attached to a multicast group");

	qp_lock_both(qp);
	qp_reset(qp);
	qp->slot->qp = NULL;
	qp_unlock_both(qp);
	if (profile.iwarp)
		end_stream_of(ibv->qp_num);
	if (retire_async(ibv->context, &qp->async, __func__))
		return errno;

	table_release(&qp_table, &qp->slot->slot);
	hold_parents(ibv, -1);
	heap_free(qp->receives.ring);
	heap_free(qp->silent_ids);
	object_free(SIMNIC_QP, qp);
	return 0;
}

int ibv_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask,
		 struct ibv_qp_init_attr *init)
{
	struct qp *qp = (struct qp *)ibv;

	if (enter(SIMNIC_ibv_query_qp))
		return errno;
	qp_lock_both(qp);
	*attr = qp->attr;
	attr->qp_state = attr->cur_qp_state = qp->state;
	if (mask & IBV_QP_STATE)
		ibv->state = qp->state;
	qp_unlock_both(qp);
	*init = (struct ibv_qp_init_attr){
		.qp_context = ibv->qp_context,
		.send_cq = ibv->send_cq,
		.recv_cq = ibv->recv_cq,
		.srq = ibv->srq,
		.cap = attr->cap,
		.qp_type = ibv->qp_type,
		.sq_sig_all = qp->signal_all,
	};
	return 0;
}
