/* The reliable transport: what one request does to its peer. Time-outs expire at once. */
#include "nic.h"

#define RETRY_FOR_EVER 7
#define PSN_MASK 0xffffff

/* A responder that refuses a request goes to error itself, with no completion to say why. */
static int refuse(struct qp *peer, enum ibv_wc_status status)
{
	qp_raise(peer, status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
	qp_enter_error(peer);
	return status;
}

static bool map_target(struct qp *peer, uint32_t rkey, uint64_t address, uint64_t length,
		       unsigned access, struct buffer *target)
{
	/* A transfer of no bytes has no key to check. */
	void *host = length ? map_remote(peer->ibv.pd, rkey, address, length, access) : NULL;

	buffer_wrap(target, host, length);
	return peer->attr.qp_access_flags & access && (host || !length);
}

static int send_message(struct qp *qp, struct qp *peer, const struct ibv_send_wr *wr,
			const struct buffer *local)
{
	switch (receive_message(peer, &(struct arrival){ wr, local, qp->ibv.qp_num, NULL, NULL })) {
	case IBV_WC_SUCCESS:
		return IBV_WC_SUCCESS;
	case MUST_WAIT:
		if (profile.iwarp)
			return refuse(peer, IBV_WC_REM_INV_REQ_ERR);
		return qp->attr.rnr_retry == RETRY_FOR_EVER ? MUST_WAIT : IBV_WC_RNR_RETRY_EXC_ERR;
	case IBV_WC_LOC_LEN_ERR:
		return IBV_WC_REM_INV_REQ_ERR;
	default:
		return IBV_WC_REM_OP_ERR;
	}
}

static int read_or_write(struct qp *qp, struct qp *peer, const struct ibv_send_wr *wr,
			 const struct buffer *local)
{
	bool reads = wr->opcode == IBV_WR_RDMA_READ;
	struct buffer target;

	if (!map_target(peer, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, local->length,
			reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE, &target))
		return refuse(peer, IBV_WC_REM_ACCESS_ERR);
	buffer_copy(reads ? local : &target, 0, reads ? &target : local);
	/* A write that must wait for a receive is written again, as a retry on the wire would be. */
	if (wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		return send_message(qp, peer, wr, local);
	return IBV_WC_SUCCESS;
}

static int atomic_operation(struct qp *peer, const struct ibv_send_wr *wr, const struct buffer *local)
{
	uint64_t old = wr->wr.atomic.compare_add;
	struct buffer target, answer;

	if (local->length != sizeof(old))
		return IBV_WC_LOC_LEN_ERR;
	if (wr->wr.atomic.remote_addr % sizeof(old))
		return refuse(peer, IBV_WC_REM_INV_REQ_ERR);
	if (!map_target(peer, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr, sizeof(old),
			IBV_ACCESS_REMOTE_ATOMIC, &target))
		return refuse(peer, IBV_WC_REM_ACCESS_ERR);

	_Atomic uint64_t *word = target.parts[0].iov_base;

	if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		old = atomic_fetch_add(word, wr->wr.atomic.compare_add);
	else
		atomic_compare_exchange_strong(word, &old, wr->wr.atomic.swap);
	buffer_wrap(&answer, &old, sizeof(old));
	buffer_copy(local, 0, &answer);
	return IBV_WC_SUCCESS;
}

static bool connected(const struct qp *qp, const struct qp *peer)
{
	enum ibv_qp_state state = peek(peer->state);

	return (state == IBV_QPS_RTR || state == IBV_QPS_RTS) &&
	       peer->attr.dest_qp_num == qp->ibv.qp_num && peer->path.from == qp->path.to &&
	       peer->path.to == qp->path.from && peer->attr.pkey_index == qp->attr.pkey_index &&
	       !((peer->attr.rq_psn ^ qp->attr.sq_psn) & PSN_MASK);
}

static int respond(struct qp *qp, struct qp *peer, const struct ibv_send_wr *wr,
		   const struct buffer *local)
{
	if (unlikely(peer->ibv.qp_type != IBV_QPT_RC))
		return IBV_WC_RETRY_EXC_ERR;
	/* Retries bridge the time that a connecting peer takes to reach RTR. */
	if (unlikely(!connected(qp, peer)))
		return peer->state == IBV_QPS_INIT ? MUST_WAIT : IBV_WC_RETRY_EXC_ERR;
	if (unlikely(peek(peer->state) == IBV_QPS_RTR) && !peer->heard_from_peer) {
		peer->heard_from_peer = true;
		qp_raise(peer, IBV_EVENT_COMM_EST);
	}
	if (wr->opcode == IBV_WR_SEND || wr->opcode == IBV_WR_SEND_WITH_IMM)
		return send_message(qp, peer, wr, local);
	if (wr->opcode >= IBV_WR_RDMA_READ && !peer->attr.max_dest_rd_atomic)
		return refuse(peer, IBV_WC_REM_INV_REQ_ERR);
	if (wr->opcode <= IBV_WR_RDMA_READ)
		return read_or_write(qp, peer, wr, local);
	return atomic_operation(peer, wr, local);
}

int rc_execute(struct qp *qp, const struct ibv_send_wr *wr, const struct buffer *local)
{
	if (unlikely(local->length > MAX_MESSAGE))
		return IBV_WC_LOC_LEN_ERR;
	if (unlikely(!qp->path.to || peek(qp->path.to->down) || peek(qp->path.from->down)))
		return IBV_WC_RETRY_EXC_ERR;

	struct qp *peer = qp_lock_receives(qp->attr.dest_qp_num);

	if (unlikely(!peer))
		return IBV_WC_RETRY_EXC_ERR;

	int status = respond(qp, peer, wr, local);

	if (unlikely(status == MUST_WAIT))
		waitlist_add_once(&peer->waiters, qp->ibv.qp_num);
	spin_unlock(&peer->slot->receive_lock);
	return status;
}
