/* The send queue: checking requests, running them in order, and keeping those that must wait. */
#include "nic.h"

/* A request as the device holds it. Only inline data and the address vector are copied. */
struct pending_send {
	struct pending_send *next;
	struct ibv_send_wr wr;
	struct ah ah;
	struct ibv_sge sg_list[];
};

atomic_bool delivery_held;

static const enum ibv_wc_opcode completion_opcodes[] = {
	[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
	[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
	[IBV_WR_SEND] = IBV_WC_SEND,
	[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
	[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
	[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
};

/* Reads and atomics, whose local buffer receives the answer. */
static bool fetches(const struct ibv_send_wr *wr)
{
	return wr->opcode >= IBV_WR_RDMA_READ;
}

static uint64_t total_length(const struct ibv_send_wr *wr)
{
	uint64_t length = 0;

	for (int i = 0; i < wr->num_sge; i++)
		length += wr->sg_list[i].length;
	return length;
}

static const char *fault_in(const struct qp *qp, const struct ibv_send_wr *wr)
{
	if (peek(qp->state) < IBV_QPS_RTS)
		return "the QP is not ready to send";
	if ((uint32_t)wr->num_sge > qp->attr.cap.max_send_sge)
		return "too many SGEs";
	if ((unsigned)wr->opcode > IBV_WR_ATOMIC_FETCH_AND_ADD ||
	    (wr->opcode > IBV_WR_RDMA_READ && profile.no_atomics))
		return "the device lacks this opcode";
	if (wr->send_flags & IBV_SEND_INLINE && fetches(wr))
		return "a read or an atomic cannot be inline";
	if (wr->send_flags & IBV_SEND_INLINE && total_length(wr) > qp->attr.cap.max_inline_data)
		return "too much inline data";
	if (qp->ibv.qp_type == IBV_QPT_RC)
		return fetches(wr) && !qp->attr.max_rd_atomic && peek(qp->state) == IBV_QPS_RTS ?
			       "max_rd_atomic is 0" :
			       NULL;
	if (completion_opcodes[wr->opcode] != IBV_WC_SEND)
		return "a UD QP can only send";
	if (!wr->wr.ud.ah || wr->wr.ud.ah->pd != qp->ibv.pd)
		return "no address handle of the QP's domain";
	return NULL;
}

static bool gather(struct qp *qp, const struct ibv_send_wr *wr, struct buffer *local)
{
	if (!(wr->send_flags & IBV_SEND_INLINE))
		return map_local(qp->ibv.pd, wr->sg_list, wr->num_sge,
				 fetches(wr) ? IBV_ACCESS_LOCAL_WRITE : 0, local);
	local->count = wr->num_sge;
	local->length = total_length(wr);
	for (int i = 0; i < wr->num_sge; i++)
		local->parts[i] = (struct iovec){ (void *)(uintptr_t)wr->sg_list[i].addr,
						  wr->sg_list[i].length };
	return true;
}

static int execute(struct qp *qp, const struct ibv_send_wr *wr)
{
	struct buffer local;

	if (unlikely(peek(qp->state) != IBV_QPS_RTS))
		return IBV_WC_WR_FLUSH_ERR;
	if (unlikely(peek(delivery_held)))
		return MUST_WAIT;
	if (unlikely(!gather(qp, wr, &local)))
		return IBV_WC_LOC_PROT_ERR;
	return qp->ibv.qp_type == IBV_QPT_RC ? rc_execute(qp, wr, &local) : ud_execute(qp, wr, &local);
}

/* A failed send ends an RC QP, but only stops the send queue of a UD one. */
static void stop_after_failure(struct qp *qp)
{
	spin_lock(&qp->slot->receive_lock);
	if (qp->ibv.qp_type == IBV_QPT_RC)
		qp_enter_error(qp);
	else if (qp->state == IBV_QPS_RTS)
		qp->state = IBV_QPS_SQE;
	spin_unlock(&qp->slot->receive_lock);
}

/* Runs the oldest unfinished request, unless it must wait. Each ends before the next starts,
 * which is all that IBV_SEND_FENCE asks. */
static bool finish(struct qp *qp, const struct ibv_send_wr *wr)
{
	int status = execute(qp, wr);
	struct cqe cqe;

	if (unlikely(status == MUST_WAIT))
		return false;
	qp->sends_finished++;
	if (!status && !qp->signal_all && !(wr->send_flags & IBV_SEND_SIGNALED))
		return true;

	cqe_init(&cqe, qp, wr->wr_id, status, false);
	cqe.send_end = qp->sends_finished;
	if (!status)
		cqe.wc.opcode = completion_opcodes[wr->opcode];
	if (!status && fetches(wr))
		cqe.wc.byte_len = total_length(wr);
	cq_push(&cqe, false);
	if (unlikely(status) && status != IBV_WC_WR_FLUSH_ERR)
		stop_after_failure(qp);
	return true;
}

static void keep_pending(struct qp *qp, const struct ibv_send_wr *wr)
{
	size_t inline_bytes = wr->send_flags & IBV_SEND_INLINE ? total_length(wr) : 0;
	struct pending_send *send =
		heap_alloc(sizeof(*send) + wr->num_sge * sizeof(*wr->sg_list) + inline_bytes);
	char *data = (char *)&send->sg_list[wr->num_sge];

	send->next = NULL;
	send->wr = *wr;
	send->wr.sg_list = send->sg_list;
	for (int i = 0; i < wr->num_sge; i++) {
		struct ibv_sge *sge = &send->sg_list[i];

		*sge = wr->sg_list[i];
		if (inline_bytes && sge->length) {
			sge->addr = (uintptr_t)memcpy(data, (void *)(uintptr_t)sge->addr, sge->length);
			data += sge->length;
		}
	}
	if (qp->ibv.qp_type == IBV_QPT_UD) {
		send->ah = *(struct ah *)wr->wr.ud.ah;
		send->wr.wr.ud.ah = &send->ah.ibv;
	}
	*(qp->first_pending ? &qp->last_pending->next : &qp->first_pending) = send;
	qp->last_pending = send;
}

static void drop_oldest(struct qp *qp)
{
	struct pending_send *send = qp->first_pending;

	qp->first_pending = send->next;
	heap_free(send);
}

void drop_pending_sends(struct qp *qp)
{
	while (qp->first_pending)
		drop_oldest(qp);
}

void resume_sends(uint32_t qp_num)
{
	struct tally *mine = tally();

	bump(mine->dma_epoch);
	struct qp *qp = qp_lock_sends(qp_num);

	if (qp) {
		while (qp->first_pending && finish(qp, &qp->first_pending->wr))
			drop_oldest(qp);
		spin_unlock(&qp->slot->send_lock);
	}
	bump(mine->dma_epoch);
}

static int post_one(struct qp *qp, const struct ibv_send_wr *wr)
{
	const char *fault = fault_in(qp, wr);

	if (unlikely(fault))
		return violation(EINVAL, "ibv_post_send: %s", fault);
	if (unlikely(qp->sends_posted - peek(qp->sends_freed) >= qp->attr.cap.max_send_wr))
		return violation(ENOMEM, "ibv_post_send: all %u slots are taken",
				 qp->attr.cap.max_send_wr);
	qp->sends_posted++;
	if (unlikely(qp->first_pending || !finish(qp, wr)))
		keep_pending(qp, wr);
	return 0;
}

int post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct qp *qp = (struct qp *)ibv;
	int error = enter_fast(SIMNIC_ibv_post_send);
	struct tally *mine = tally();

	/* Taking the lock orders this before the reads of keys, which ibv_dereg_mr relies on. */
	bump(mine->dma_epoch);
	spin_lock(&qp->slot->send_lock);
	while (wr && !error && !(error = post_one(qp, wr)))
		wr = wr->next;
	spin_unlock(&qp->slot->send_lock);
	bump(mine->dma_epoch);
	wake_noted();
	if (unlikely(error))
		*bad_wr = wr;
	return error;
}
