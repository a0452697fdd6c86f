/* The QP attributes that rdma_cm works out, and the QP that it can manage for an id. */
#include "cm.h"

static bool handshake_began(const struct cm_id *id)
{
	return id->rdma.qp_type == IBV_QPT_RC && id->state >= CM_REQUEST_SENT;
}

/* Remote access is granted only once a handshake has begun, so a QP that reached INIT earlier
 * must go through INIT again. */
static int init_attributes(const struct cm_id *id, struct ibv_qp_attr *attr)
{
	const int common = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;

	attr->port_num = id->port->number;
	attr->pkey_index = pkey_index(id->pkey);
	if (id->rdma.qp_type == IBV_QPT_UD) {
		attr->qkey = RDMA_UDP_QKEY;
		return common | IBV_QP_QKEY;
	}
	if (handshake_began(id))
		attr->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
	if (id->offer.responder_resources)
		attr->qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
	return common | IBV_QP_ACCESS_FLAGS;
}

static int stream_attributes(const struct cm_id *id, struct ibv_qp_attr *attr)
{
	attr->port_num = id->port->number;
	if (attr->qp_state == IBV_QPS_RTS)
		return IBV_QP_PORT;
	attr->qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
	return IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PORT;
}

static int attributes(const struct cm_id *id, struct ibv_qp_attr *attr, int *mask)
{
	*attr = (struct ibv_qp_attr){ .qp_state = attr->qp_state };
	if (!id->port || id->state > CM_ESTABLISHED || pkey_index(id->pkey) < 0)
		return EINVAL;
	if (profile.iwarp) {
		*mask = stream_attributes(id, attr);
	} else if (attr->qp_state == IBV_QPS_INIT || !handshake_began(id)) {
		*mask = init_attributes(id, attr);
	} else if (id->state == CM_REQUEST_SENT) {
		return EINVAL;
	} else if (attr->qp_state == IBV_QPS_RTR) {
		attr->ah_attr = cm_address_vector(id);
		attr->path_mtu = profile.mtu;
		attr->dest_qp_num = id->offer.qp_num;
		attr->rq_psn = id->psn;
		attr->max_dest_rd_atomic = id->offer.responder_resources;
		*mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	} else if (attr->qp_state == IBV_QPS_RTS) {
		attr->sq_psn = id->peer_psn;
		attr->timeout = id->ack_timeout;
		attr->retry_cnt = id->retry_count;
		attr->rnr_retry = id->offer.rnr_retry_count;
		attr->max_rd_atomic = id->offer.initiator_depth;
		*mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
			IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	} else {
		return EINVAL;
	}
	return 0;
}

int rdma_init_qp_attr(struct rdma_cm_id *rdma, struct ibv_qp_attr *attr, int *mask)
{
	struct cm_id *id = cm_enter(rdma, SIMNIC_rdma_init_qp_attr);

	return id ? cm_leave(attributes(id, attr, mask)) : -1;
}

static int advance(struct cm_id *id, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask = IBV_QP_STATE, error = 0;

	if (!id->rdma.qp)
		return 0;
	if (state == IBV_QPS_INIT || (state != IBV_QPS_ERR && id->rdma.qp_type == IBV_QPT_RC))
		error = attributes(id, &attr, &mask);
	else if (state == IBV_QPS_RTS)
		mask |= IBV_QP_SQ_PSN;
	return error ?: ibv_modify_qp(id->rdma.qp, &attr, mask);
}

int cm_ready_qp(struct cm_id *id)
{
	return advance(id, IBV_QPS_INIT) ?: advance(id, IBV_QPS_RTR) ?: advance(id, IBV_QPS_RTS);
}

int cm_fail_qp(struct cm_id *id)
{
	return advance(id, IBV_QPS_ERR);
}

/* The caller brings the domain and the CQs: the library's defaults are not simulated. */
int rdma_create_qp(struct rdma_cm_id *rdma, struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct cm_id *id = cm_enter(rdma, SIMNIC_rdma_create_qp);

	if (!id)
		return -1;
	if (rdma->qp || !pd || pd->context != rdma->verbs)
		return cm_leave(violation(EINVAL, "rdma_create_qp: a second QP, or a foreign domain"));
	if (!(rdma->qp = ibv_create_qp(pd, init)))
		return cm_leave(errno);

	int error = rdma->qp_type == IBV_QPT_UD ? cm_ready_qp(id) : advance(id, IBV_QPS_INIT);

	if (error)
		rdma_destroy_qp(rdma);
	else
		rdma->pd = pd;
	return cm_leave(error);
}

int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *init)
{
	if (init->comp_mask != IBV_QP_INIT_ATTR_PD)
		return fail_negative(EOPNOTSUPP);
	return rdma_create_qp(id, init->pd, (struct ibv_qp_init_attr *)init);
}

void rdma_destroy_qp(struct rdma_cm_id *id)
{
	if (id->qp)
		ibv_destroy_qp(id->qp);
	id->qp = NULL;
}
