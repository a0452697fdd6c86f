/* Joining multicast groups through rdma_cm, which maps an IP group to a GID and a LID. */
#include "cm.h"

struct membership {
	struct membership *next;
	union ibv_gid ip;
	struct ibv_ah_attr group;
};

static union ibv_gid ip_of(const struct sockaddr *given)
{
	union address address = { 0 };

	memcpy(&address, given, address_size(given));
	return address_ip(&address);
}

static struct ibv_ah_attr group_of(const struct cm_id *id, const union ibv_gid *ip)
{
	struct ibv_ah_attr group = cm_address_vector(id);
	uint8_t *gid = group.grh.dgid.raw;

	group.is_global = 1;
	group.grh.dgid = *ip;
	group.dlid = profile.infiniband ? FIRST_MULTICAST_LID + 1 + ip->raw[15] : 0;
	if (gid_is_ipv4(ip) && profile.infiniband) {
		/* IPoIB's mapping (RFC 4391), with the signature that rdma_cm puts in it. */
		memcpy(gid, "\xff\x12\x40\x01\xff\xff\0\0\0\0\0\0", 12);
		gid[12] &= 0x0f;
	} else if (gid_is_ipv4(ip) && profile.roce_v1) {
		memcpy(gid, "\xff\x0e", 2);
	}
	return group;
}

static int join(struct cm_id *id, const struct sockaddr *address, void *context)
{
	if (id->rdma.qp_type != IBV_QPT_UD || !id->port || !address_size(address))
		return violation(EINVAL, "rdma_join_multicast: needs a UDP id bound to a device");

	union ibv_gid ip = ip_of(address);

	if (!gid_is_multicast(&ip))
		return EINVAL;

	struct membership *membership = object_new(SIMNIC_MCAST, sizeof(*membership));
	struct cm_event *event = cm_new_event(id, RDMA_CM_EVENT_MULTICAST_JOIN, 0);

	*membership = (struct membership){ id->memberships, ip, group_of(id, &ip) };
	id->memberships = membership;
	event->rdma.param.ud = (struct rdma_ud_param){
		.private_data = context,
		.ah_attr = membership->group,
		.qp_num = MULTICAST_QPN,
		.qkey = RDMA_UDP_QKEY,
	};
	cm_post(event);
	return 0;
}

int rdma_join_multicast(struct rdma_cm_id *rdma, struct sockaddr *address, void *context)
{
	struct cm_id *id = cm_enter(rdma, SIMNIC_rdma_join_multicast);

	return id ? cm_leave_awaiting(id, join(id, address, context)) : -1;
}

int rdma_join_multicast_ex(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *attr,
			   void *context)
{
	if (!(attr->comp_mask & RDMA_CM_JOIN_MC_ATTR_ADDRESS) ||
	    !(attr->comp_mask & RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS) ||
	    attr->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED)
		return fail_negative(violation(EINVAL, "rdma_join_multicast_ex: bad mask or flags"));
	return rdma_join_multicast(id, attr->addr, context);
}

static void forget(struct membership **link)
{
	struct membership *membership = *link;

	*link = membership->next;
	object_free(SIMNIC_MCAST, membership);
}

int rdma_leave_multicast(struct rdma_cm_id *rdma, struct sockaddr *address)
{
	struct cm_id *id = cm_enter(rdma, SIMNIC_rdma_leave_multicast);
	union ibv_gid ip = ip_of(address);

	if (!id)
		return -1;
	for (struct membership **link = &id->memberships; *link; link = &(*link)->next) {
		if (!gid_equal(&(*link)->ip, &ip))
			continue;
		if (rdma->qp && ((struct qp *)rdma->qp)->groups)
			ibv_detach_mcast(rdma->qp, &(*link)->group.grh.dgid, (*link)->group.dlid);
		forget(link);
		return cm_leave(0);
	}
	return cm_leave(EADDRNOTAVAIL);
}

void cm_leave_all(struct cm_id *id)
{
	while (id->memberships)
		forget(&id->memberships);
}
