/* The send queue: checking requests, running them in order, and keeping those that must wait. */
#include "nic.h"

/* A request as the device holds it. Its address vector is copied, and its data if already read. */
struct pending_send {
	struct pending_send *next;
	struct ibv_send_wr wr;
	/* On iWARP: the request has completed, and TCP holds its bytes. */
	bool completed;
	/* Whether it counts in the QP's unfenced_fetches. */
	bool unfenced_fetch;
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
	if (profile.iwarp && (wr->opcode == IBV_WR_SEND_WITH_IMM || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM))
		return "iWARP has no immediate data";
	if (wr->opcode == IBV_WR_RDMA_READ && (uint32_t)wr->num_sge > profile.max_read_sge)
		return "too many SGEs for a read";
	if (wr->opcode == IBV_WR_RDMA_READ && !wr->num_sge && profile.needs_sge)
		return "a read with no SGE would reuse an earlier request's buffer";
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
	/* On iWARP, the answer to a read is a write by the peer. */
	unsigned sink = IBV_ACCESS_LOCAL_WRITE | (profile.iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);

	if (!(wr->send_flags & IBV_SEND_INLINE))
		return map_local(qp->ibv.pd, wr->sg_list, wr->num_sge, fetches(wr) ? sink : 0, local);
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

/* These drivers flush every request that no completion has covered, delivered or not. */
static void flush_silent_sends(struct qp *qp)
{
	struct cqe cqe;

	for (uint32_t i = 0; i < qp->silent_count; i++) {
		cqe_init(&cqe, qp, qp->silent_ids[i], IBV_WC_WR_FLUSH_ERR, false);
		cqe.send_end = qp->sends_finished - qp->silent_count + i + 1;
		cq_push(&cqe, false);
	}
	qp->silent_count = 0;
}

static void complete(struct qp *qp, const struct ibv_send_wr *wr, int status)
{
	struct cqe cqe;

	if (unlikely(status == IBV_WC_WR_FLUSH_ERR))
		flush_silent_sends(qp);
	qp->sends_finished++;
	if (!status && !qp->signal_all && !(wr->send_flags & IBV_SEND_SIGNALED)) {
		if (unlikely(qp->silent_ids))
			qp->silent_ids[qp->silent_count++] = wr->wr_id;
		return;
	}
	qp->silent_count = 0;
	cqe_init(&cqe, qp, wr->wr_id, status, false);
	cqe.send_end = qp->sends_finished;
	if (!status)
		cqe.wc.opcode = completion_opcodes[wr->opcode];
	if (!status && fetches(wr))
		cqe.wc.byte_len = total_length(wr);
	cq_push(&cqe, false);
}

/* Runs the oldest unfinished request, unless it must wait. */
static bool finish(struct qp *qp, const struct ibv_send_wr *wr, bool completed)
{
	int status = execute(qp, wr);

	if (unlikely(status == MUST_WAIT))
		return false;

	/* An iWARP sender hears of a refusal only by the end of its connection. */
	bool unheard = unlikely(status) && profile.iwarp && !fetches(wr) && status != IBV_WC_WR_FLUSH_ERR &&
		       status != IBV_WC_LOC_PROT_ERR && status != IBV_WC_LOC_LEN_ERR;

	if (!completed)
		complete(qp, wr, unheard ? IBV_WC_SUCCESS : status);
	if (unlikely(status) && status != IBV_WC_WR_FLUSH_ERR)
		stop_after_failure(qp);
	return true;
}

/* Whether an iWARP send or write that is posted now completes, though it has not arrived. */
static bool goes_to_tcp(const struct qp *qp, const struct ibv_send_wr *wr)
{
	if (!profile.iwarp || fetches(wr) || peek(qp->state) != IBV_QPS_RTS)
		return false;
	for (const struct pending_send *earlier = qp->uncompleted ? qp->first_pending : NULL; earlier;
	     earlier = earlier->next)
		if (!earlier->completed &&
		    !(profile.sends_overtake && fetches(&earlier->wr) &&
		      !((wr->send_flags | earlier->wr.send_flags) & IBV_SEND_FENCE)))
			return false;
	return true;
}

static void pass_fence(struct qp *qp)
{
	for (struct pending_send *send = qp->first_pending; qp->unfenced_fetches; send = send->next) {
		qp->unfenced_fetches -= send->unfenced_fetch;
		send->unfenced_fetch = false;
	}
}

static void keep_pending(struct qp *qp, const struct ibv_send_wr *wr)
{
	struct buffer local, copy;

	if (wr->send_flags & IBV_SEND_FENCE)
		pass_fence(qp);

	/* Without a fence, the device reads a request's bytes before an earlier read has landed. */
	bool early = goes_to_tcp(qp, wr);
	bool copies = (wr->send_flags & IBV_SEND_INLINE || early || (qp->unfenced_fetches && !fetches(wr))) &&
		      gather(qp, wr, &local) && local.length <= MAX_MESSAGE;
	int sges = copies ? 1 : wr->num_sge;
	struct pending_send *send =
		heap_alloc(sizeof(*send) + sges * sizeof(*wr->sg_list) + (copies ? local.length : 0));

	*send = (struct pending_send){ .wr = *wr, .completed = early && copies, .unfenced_fetch = fetches(wr) };
	send->wr.sg_list = send->sg_list;
	send->wr.num_sge = sges;
	if (copies) {
		buffer_wrap(&copy, &send->sg_list[1], local.length);
		buffer_copy(&copy, 0, &local);
		send->sg_list[0] = (struct ibv_sge){ (uintptr_t)&send->sg_list[1], local.length, 0 };
		send->wr.send_flags |= IBV_SEND_INLINE;
	} else if (sges) {
		memcpy(send->sg_list, wr->sg_list, sges * sizeof(*wr->sg_list));
	}
	if (qp->ibv.qp_type == IBV_QPT_UD) {
		send->ah = *(struct ah *)wr->wr.ud.ah;
		send->wr.wr.ud.ah = &send->ah.ibv;
	}
	*(qp->first_pending ? &qp->last_pending->next : &qp->first_pending) = send;
	qp->last_pending = send;
	qp->unfenced_fetches += send->unfenced_fetch;
	qp->uncompleted += !send->completed;
	if (send->completed)
		complete(qp, wr, IBV_WC_SUCCESS);
}

static void drop_oldest(struct qp *qp)
{
	struct pending_send *send = qp->first_pending;

	qp->first_pending = send->next;
	qp->unfenced_fetches -= send->unfenced_fetch;
	qp->uncompleted -= !send->completed;
	heap_free(send);
}

void drop_pending_sends(struct qp *qp)
{
	qp->silent_count = 0;
	while (qp->first_pending)
		drop_oldest(qp);
}

static bool awaits_flush(const struct qp *qp)
{
	return unlikely(peek(qp->state) == IBV_QPS_ERR) && qp_flushes_lazily(qp);
}

/* Returns whether it flushed the queue. */
static bool run_pending(struct qp *qp)
{
	bool flushes = atomic_exchange(&qp->flush_due, false);

	if (flushes)
		flush_silent_sends(qp);
	while (qp->first_pending && (flushes || !awaits_flush(qp)) &&
	       finish(qp, &qp->first_pending->wr, qp->first_pending->completed))
		drop_oldest(qp);
	return flushes;
}

void resume_sends(uint32_t qp_num)
{
	struct tally *mine = tally();

	bump(mine->dma_epoch);
	struct qp *qp = qp_lock_sends(qp_num);
	bool flushed = qp && run_pending(qp);

	if (qp)
		spin_unlock(&qp->slot->send_lock);
	bump(mine->dma_epoch);
	if (flushed && profile.iwarp && !device_dead)
		end_stream_of(qp_num);
}

static int post_one(struct qp *qp, const struct ibv_send_wr *wr)
{
	const char *fault = fault_in(qp, wr);

	if (unlikely(fault))
		return violation(EINVAL, "ibv_post_send: %s", fault);
	if (unlikely(peek(qp->state) == IBV_QPS_ERR) && profile.refuse_late_posts)
		return -EINVAL;
	if (unlikely(qp->sends_posted - peek(qp->sends_freed) >= qp->attr.cap.max_send_wr))
		return violation(ENOMEM, "ibv_post_send: all %u slots are taken",
				 qp->attr.cap.max_send_wr);
	qp->sends_posted++;
	if (unlikely(qp->first_pending || awaits_flush(qp) || !finish(qp, wr, false)))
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
