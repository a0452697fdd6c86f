/* Enhanced connection establishment: options that two mlx5 devices agree on through rdma_cm. */
#include "cm.h"

#define MELLANOX 0x15b3
#define SUPPORTED_OPTIONS 0x10000003

int ibv_query_ece(struct ibv_qp *ibv, struct ibv_ece *ece)
{
	const struct qp *qp = (struct qp *)ibv;

	if (!profile.ece)
		return fail_code(EOPNOTSUPP);
	*ece = (struct ibv_ece){ .vendor_id = MELLANOX, .options = SUPPORTED_OPTIONS };
	/* What was set takes effect at the next modify, and until then the driver answers 0. */
	if (qp->ece_is_set)
		ece->options = qp->ece_in_effect & SUPPORTED_OPTIONS;
	return 0;
}

int ibv_set_ece(struct ibv_qp *ibv, struct ibv_ece *ece)
{
	struct qp *qp = (struct qp *)ibv;

	if (!profile.ece)
		return fail_code(EOPNOTSUPP);
	if (ece->comp_mask || ece->vendor_id != MELLANOX)
		return fail_code(EINVAL);
	qp->ece_is_set = true;
	qp->ece_wanted = ece->options;
	qp->ece_in_effect = 0;
	return 0;
}

int rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	if (id->qp || !ece->vendor_id || ece->comp_mask)
		return fail_negative(EINVAL);
	cm_lock();
	((struct cm_id *)id)->local_ece = *ece;
	return cm_leave(0);
}

int rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	if (id->qp)
		return fail_negative(EINVAL);
	cm_lock();
	*ece = ((struct cm_id *)id)->remote_ece;
	return cm_leave(0);
}
