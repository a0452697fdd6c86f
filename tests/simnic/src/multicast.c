/* Multicast groups: attaching QPs, and copying a datagram to each, its sender included. */
#include "nic.h"

struct member {
	struct member *next;
	struct qp *qp;
	union ibv_gid gid;
	uint16_t lid;
};

static pthread_rwlock_t members_lock = PTHREAD_RWLOCK_INITIALIZER;
static struct member *members;

static bool in_group(const struct member *member, const union ibv_gid *gid, uint16_t lid)
{
	return gid_equal(&member->gid, gid) && (!profile.infiniband || member->lid == lid);
}

/* The link to the QP's membership, or the end of the list. */
static struct member **find(const struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct member **link = &members;

	while (*link && !(&(*link)->qp->ibv == qp && in_group(*link, gid, lid)))
		link = &(*link)->next;
	return link;
}

int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	if (enter(SIMNIC_ibv_attach_mcast))
		return errno;
	if (profile.no_multicast)
		return fail_code(EOPNOTSUPP);
	if (qp->qp_type != IBV_QPT_UD)
		return violation(EINVAL, "ibv_attach_mcast: not a UD QP");
	if (!gid_is_multicast(gid) || (profile.infiniband && lid < FIRST_MULTICAST_LID))
		return fail_code(EINVAL);

	pthread_rwlock_wrlock(&members_lock);
	struct member **link = find(qp, gid, lid);

	/* Attaching twice gives one membership. */
	if (!*link) {
		*link = object_new(SIMNIC_MCAST, sizeof(**link));
		**link = (struct member){ .qp = (struct qp *)qp, .gid = *gid, .lid = lid };
		(*link)->qp->groups++;
	}
	pthread_rwlock_unlock(&members_lock);
	return 0;
}

int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	if (enter(SIMNIC_ibv_detach_mcast))
		return errno;
	pthread_rwlock_wrlock(&members_lock);
	struct member **link = find(qp, gid, lid), *member = *link;

	if (member)
		*link = member->next;
	pthread_rwlock_unlock(&members_lock);
	if (!member)
		return violation(EINVAL, "ibv_detach_mcast: the QP is not attached");
	member->qp->groups--;
	object_free(SIMNIC_MCAST, member);
	return 0;
}

void multicast_deliver(uint32_t qkey, const struct arrival *arrival)
{
	const struct ibv_ah_attr *group = &arrival->path->attr;

	pthread_rwlock_rdlock(&members_lock);
	for (const struct member *member = members; member; member = member->next) {
		const struct port *port = member->qp->port;

		if (port && group->is_global && in_group(member, &group->grh.dgid, group->dlid))
			ud_deliver(member->qp->ibv.qp_num, port, qkey, arrival);
	}
	pthread_rwlock_unlock(&members_lock);
}
