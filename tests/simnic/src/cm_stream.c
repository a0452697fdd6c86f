/* iWARP connections: the driver readies both QPs, and the end of either is the end of both. */
#include "cm.h"

/* Guarded by rdma_cm's lock, and so kept in the slot, which outlives the QP. */
static struct cm_id **stream_of(uint32_t qp_num)
{
	struct qp_slot *slot = table_slot(&qp_table, qp_num);

	return slot ? &slot->stream : NULL;
}

static bool can_start(uint32_t qp_num)
{
	struct qp *qp = qp_lock_receives(qp_num);
	bool idle = qp && qp->state < IBV_QPS_RTS;

	if (qp)
		spin_unlock(&qp->slot->receive_lock);
	return idle;
}

static void start(struct cm_id *id)
{
	struct qp *qp = qp_lock_sends(id->qp_num);

	spin_lock(&qp->slot->receive_lock);
	qp->attr.dest_qp_num = id->peer->qp_num;
	qp->attr.max_rd_atomic = id->offer.initiator_depth;
	qp->attr.max_dest_rd_atomic = id->offer.responder_resources;
	qp->attr.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
	qp->path = (struct path){ .from = id->port, .to = id->peer_port };
	qp->state = IBV_QPS_RTS;
	qp->slot->stream = id;
	id->state = CM_ESTABLISHED;
	qp_unlock_both(qp);
}

int cm_start_stream(struct cm_id *passive)
{
	if (!can_start(passive->qp_num))
		return EINVAL;
	if (!can_start(passive->peer->qp_num))
		return ECONNRESET;
	start(passive);
	start(passive->peer);
	return 0;
}

void cm_end_stream(struct cm_id *id)
{
	struct cm_id *ends[] = { id, id->peer };

	if (id->state != CM_ESTABLISHED)
		return;
	for (size_t i = 0; i < 2; i++) {
		*stream_of(ends[i]->qp_num) = NULL;
		ends[i]->state = CM_ENDED;
		ends[i]->peer = NULL;
	}
	for (size_t i = 0; i < 2; i++) {
		qp_force_error(ends[i]->qp_num);
		cm_raise(ends[i], RDMA_CM_EVENT_DISCONNECTED, 0);
	}
}

void cm_forget_stream(struct cm_id *id)
{
	struct cm_id **stream = stream_of(id->qp_num);

	if (stream && *stream == id)
		*stream = NULL;
}

void end_stream_of(uint32_t qp_num)
{
	cm_lock();
	struct cm_id *id = *stream_of(qp_num);

	if (id && id->qp_num == qp_num)
		cm_end_stream(id);
	cm_leave(0);
}
