/* Receive queues, a QP's own or shared: posting to them and landing messages in them. */
#include "nic.h"

atomic_bool full_srq_is_excused;

static size_t stride(const struct receive_queue *queue)
{
	return sizeof(struct receive) + queue->max_sge * sizeof(struct ibv_sge);
}

void receive_queue_init(struct receive_queue *queue, uint32_t depth, uint32_t max_sge)
{
	queue->depth = depth;
	queue->max_sge = max_sge;
	queue->ring = depth ? heap_alloc(depth * stride(queue)) : NULL;
}

static struct receive *receive_at(const struct receive_queue *queue, uint32_t position)
{
	uint32_t index = queue->head + position;

	return (void *)(queue->ring +
			(index < queue->depth ? index : index - queue->depth) * stride(queue));
}

/* The result stays valid while the queue's lock is held. */
static const struct receive *take_oldest(struct receive_queue *queue)
{
	const struct receive *receive = receive_at(queue, 0);

	if (!--queue->count || ++queue->head == queue->depth)
		queue->head = 0;
	return receive;
}

static int append(struct receive_queue *queue, struct ibv_recv_wr **next)
{
	for (const struct ibv_recv_wr *wr; (wr = *next); *next = wr->next) {
		if (unlikely((uint32_t)wr->num_sge > queue->max_sge))
			return violation(EINVAL, "a receive has too many SGEs");
		if (unlikely(!wr->num_sge && profile.needs_sge))
			return violation(EINVAL, "a receive has no SGE");
		if (unlikely(queue->posted - peek(queue->polled) >= queue->depth))
			return violation(ENOMEM, "all %u receive slots are taken", queue->depth);

		struct receive *receive = receive_at(queue, queue->count++);

		queue->posted++;
		receive->wr_id = wr->wr_id;
		receive->num_sge = wr->num_sge;
		for (int i = 0; i < wr->num_sge; i++)
			receive->sg_list[i] = wr->sg_list[i];
	}
	return 0;
}

void flush_receives(struct qp *qp)
{
	struct cqe cqe;

	while (qp->receives.count) {
		cqe_init(&cqe, qp, take_oldest(&qp->receives)->wr_id, IBV_WC_WR_FLUSH_ERR, true);
		cq_push(&cqe, false);
	}
}

bool srq_take(struct srq *srq, uint64_t *wr_id)
{
	spin_lock(&srq->lock);
	bool any = srq->queue.count;

	if (any)
		*wr_id = take_oldest(&srq->queue)->wr_id;
	spin_unlock(&srq->lock);
	return any;
}

int post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct qp *qp = (struct qp *)ibv;
	int error = enter_fast(SIMNIC_ibv_post_recv);

	spin_lock(&qp->slot->receive_lock);
	if (unlikely(ibv->srq || (peek(qp->state) == IBV_QPS_RESET && !profile.iwarp)))
		error = violation(EINVAL, "ibv_post_recv: the QP has an SRQ or is in RESET");
	if (unlikely(peek(qp->state) == IBV_QPS_ERR) && profile.refuse_late_posts)
		error = -EINVAL;
	if (!error)
		error = append(&qp->receives, &wr);
	if (unlikely(peek(qp->state) == IBV_QPS_ERR) && !qp_flushes_lazily(qp))
		flush_receives(qp);
	note_waiters(&qp->waiters);
	spin_unlock(&qp->slot->receive_lock);
	wake_noted();
	if (unlikely(error))
		*bad_wr = wr;
	return error;
}

int post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct srq *srq = (struct srq *)ibv;
	int error = enter_fast(SIMNIC_ibv_post_srq_recv);

	spin_lock(&srq->lock);
	if (unlikely(peek(full_srq_is_excused)) && srq->queue.posted - peek(srq->queue.polled) >= srq->queue.depth)
		error = ENOMEM;
	if (!error)
		error = append(&srq->queue, &wr);
	while (unlikely(srq->waiters.first) && srq->queue.count) {
		waitlist_add(&noted, waitlist_take(&srq->waiters));
		spin_unlock(&srq->lock);
		wake_noted();
		spin_lock(&srq->lock);
	}
	spin_unlock(&srq->lock);
	if (unlikely(error))
		*bad_wr = wr;
	return error;
}

static enum ibv_wc_status scatter(struct ibv_pd *pd, const struct receive *receive,
				  const struct arrival *arrival)
{
	uint64_t lead = arrival->grh ? GRH_BYTES : 0;
	struct buffer target, grh;

	/* The device looks at no key unless it has bytes to write. */
	if (!lead && !arrival->payload->length)
		return IBV_WC_SUCCESS;
	if (!map_local(pd, receive->sg_list, receive->num_sge, IBV_ACCESS_LOCAL_WRITE, &target))
		return IBV_WC_LOC_PROT_ERR;
	if (lead + arrival->payload->length > target.length)
		return IBV_WC_LOC_LEN_ERR;
	if (lead) {
		buffer_wrap(&grh, (void *)arrival->grh, lead);
		buffer_copy(&target, 0, &grh);
	}
	buffer_copy(&target, lead, arrival->payload);
	return IBV_WC_SUCCESS;
}

static void describe(struct ibv_wc *wc, const struct arrival *arrival)
{
	enum ibv_wr_opcode opcode = arrival->wr->opcode;

	wc->opcode = opcode == IBV_WR_RDMA_WRITE_WITH_IMM ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
	wc->byte_len = arrival->payload->length;
	if (opcode != IBV_WR_SEND) {
		wc->wc_flags |= IBV_WC_WITH_IMM;
		wc->imm_data = arrival->wr->imm_data;
	}
	if (arrival->grh) {
		wc->byte_len += GRH_BYTES;
		wc->wc_flags |= profile.ib ? 0 : IBV_WC_GRH;
		wc->src_qp = arrival->sender;
		wc->slid = arrival->path->from->lid;
		wc->sl = arrival->path->attr.sl;
		wc->dlid_path_bits = 0;
	}
}

static int consume(struct qp *qp, struct receive_queue *queue, struct ibv_pd *pd,
		   const struct arrival *arrival)
{
	struct cqe cqe;

	if (unlikely(!queue->count))
		return MUST_WAIT;

	const struct receive *receive = take_oldest(queue);
	bool already_written = arrival->wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	enum ibv_wc_status status = already_written ? IBV_WC_SUCCESS : scatter(pd, receive, arrival);

	cqe_init(&cqe, qp, receive->wr_id, status, true);
	if (!status)
		describe(&cqe.wc, arrival);
	cq_push(&cqe, arrival->wr->send_flags & IBV_SEND_SOLICITED);
	return status;
}

static int consume_shared(struct qp *qp, struct srq *srq, const struct arrival *arrival)
{
	spin_lock(&srq->lock);
	int status = unlikely(peek(srq->failed)) ? IBV_WC_LOC_QP_OP_ERR :
						   consume(qp, &srq->queue, srq->ibv.pd, arrival);

	if (unlikely(status == MUST_WAIT) && qp->ibv.qp_type == IBV_QPT_RC)
		waitlist_add(&srq->waiters, arrival->sender);
	if (unlikely(srq->queue.count < srq->limit)) {
		srq->limit = 0;
		raise_async(srq->ibv.context,
			    (struct ibv_async_event){ .element.srq = &srq->ibv,
						      .event_type = IBV_EVENT_SRQ_LIMIT_REACHED });
	}
	spin_unlock(&srq->lock);
	return status;
}

int receive_message(struct qp *qp, const struct arrival *arrival)
{
	int status = qp->ibv.srq ? consume_shared(qp, (struct srq *)qp->ibv.srq, arrival) :
				   consume(qp, &qp->receives, qp->ibv.pd, arrival);

	if (unlikely(status > IBV_WC_SUCCESS))
		qp_enter_error(qp);
	return status;
}
