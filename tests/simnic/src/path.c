/* Address vectors: which ones the device takes, where they lead, and address handles. */
#include "nic.h"

static struct port *destination(const struct ibv_ah_attr *attr)
{
	if (!profile.infiniband)
		return port_by_gid(&attr->grh.dgid);
	/* Switches route by LID; the port then drops a GRH that does not name it. */
	for (struct port *port = profile.ports; port < profile.ports + profile.port_count; port++)
		if (port->lid == attr->dlid)
			return !attr->is_global || port_by_gid(&attr->grh.dgid) == port ? port : NULL;
	return NULL;
}

int path_resolve(struct path *path, const struct ibv_context *context, const struct ibv_ah_attr *attr)
{
	struct port *from = port_of(context, attr->port_num);

	if (!from)
		return violation(EINVAL, "an address vector names port %u", attr->port_num);
	if (!attr->is_global && !profile.ib)
		return violation(EINVAL, "an address vector lacks the GRH that its port requires");
	if (attr->is_global && (attr->grh.sgid_index >= from->gid_count || !from->gids[attr->grh.sgid_index].port_num))
		return violation(EINVAL, "an address vector names the empty GID entry %u",
				 attr->grh.sgid_index);
	if (attr->is_global) {
		const struct ibv_gid_entry *source = &from->gids[attr->grh.sgid_index];

		/* No route joins IPv4 to IPv6. */
		if (source->gid_type == IBV_GID_TYPE_ROCE_V2 &&
		    gid_is_ipv4(&source->gid) != gid_is_ipv4(&attr->grh.dgid))
			return EINVAL;
	}
	*path = (struct path){ .attr = *attr, .from = from, .to = destination(attr) };
	return 0;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct path path;
	int error = enter(SIMNIC_ibv_create_ah);

	if (!error && profile.no_ud)
		error = EOPNOTSUPP;
	if (error || (error = path_resolve(&path, pd->context, attr)))
		return fail_null(error);

	struct ah *ah = object_new(SIMNIC_AH, sizeof(*ah));

	*ah = (struct ah){ .ibv = { .context = pd->context, .pd = pd }, .path = path };
	hold_pd(pd, 1);
	return &ah->ibv;
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
	if (enter(SIMNIC_ibv_destroy_ah))
		return errno;
	hold_pd(ah->pd, -1);
	object_free(SIMNIC_AH, ah);
	return 0;
}
