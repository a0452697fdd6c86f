/* Where an id is and where it leads: binding, listening, and resolving addresses and routes. */
#include "cm.h"

enum { FIRST_EPHEMERAL_PORT = 32768, EPHEMERAL_PORTS = 28232, HOP_LIMIT = 64 };

static struct cm_list bound[UINT16_MAX + 1];

static bool is_loopback(const union address *address)
{
	return address->any.sa_family == AF_INET &&
	       address->in.sin_addr.s_addr == htobe32(INADDR_LOOPBACK);
}

static struct port *port_with(const union address *address)
{
	union ibv_gid ip = address_ip(address);

	if (address->any.sa_family == AF_IB)
		return profile.infiniband ? port_by_gid(&ip) : NULL;
	return port_by_ip(&ip);
}

static bool same_host(const union address *a, const union address *b)
{
	union ibv_gid first = address_ip(a), second = address_ip(b);

	return a->any.sa_family == b->any.sa_family && gid_equal(&first, &second);
}

static bool serves_one_family(const struct cm_id *id)
{
	return id->one_family || id->source.any.sa_family != AF_INET6;
}

static bool port_is_taken(const struct cm_id *id, uint16_t port, bool may_share)
{
	const struct cm_id *other;

	LIST_FOREACH(other, &bound[port], same_port) {
		if (other == id || other->rdma.ps != id->rdma.ps ||
		    (may_share && other->reuse_address && other->state != CM_LISTENING))
			continue;
		if (serves_one_family(id) && serves_one_family(other) &&
		    id->source.any.sa_family != other->source.any.sa_family)
			continue;
		if (address_is_wildcard(&id->source) || address_is_wildcard(&other->source) ||
		    same_host(&id->source, &other->source))
			return true;
	}
	return false;
}

static uint16_t free_ephemeral_port(void)
{
	static unsigned next;

	for (unsigned tries = 0; tries < EPHEMERAL_PORTS; tries++) {
		uint16_t port = FIRST_EPHEMERAL_PORT + next++ % EPHEMERAL_PORTS;

		if (LIST_EMPTY(&bound[port]))
			return port;
	}
	return 0;
}

static int copy_address(union address *to, const struct sockaddr *from)
{
	if (!address_size(from))
		return EINVAL;
	memset(to, 0, sizeof(*to));
	memcpy(to, from, address_size(from));
	return 0;
}

/* The address that picks an id's port picks its partition too. */
static void take_pkey(struct cm_id *id, const union address *address)
{
	if (profile.two_pkeys && address->any.sa_family == AF_IB)
		id->pkey = be16toh(address->ib.sib_pkey);
}

/* The wildcard and 127.0.0.1 bind a port number but no device. */
static int bind_id(struct cm_id *id, const struct sockaddr *address)
{
	if (id->state != CM_IDLE || copy_address(&id->source, address))
		return EINVAL;

	struct port *port = port_with(&id->source);
	uint16_t number = address_port(&id->source);

	if (!port && !address_is_wildcard(&id->source) && !is_loopback(&id->source))
		return address->sa_family == AF_IB ? ENODEV : EADDRNOTAVAIL;
	if (number && port_is_taken(id, number, id->reuse_address))
		return EADDRINUSE;
	if (!number && !(number = free_ephemeral_port()))
		return EADDRNOTAVAIL;
	address_set_port(&id->source, id->rdma.ps, number);
	LIST_INSERT_HEAD(&bound[number], id, same_port);
	id->holds_port = true;
	id->port = port;
	if (port)
		take_pkey(id, &id->source);
	id->state = CM_BOUND;
	return 0;
}

void cm_release_port(struct cm_id *id)
{
	if (id->holds_port)
		LIST_REMOVE(id, same_port);
	id->holds_port = false;
}

/* The index of the GID behind an address; for 127.0.0.1, that of the port's first address. */
static unsigned gid_index(const struct port *port, const union address *address)
{
	union ibv_gid ip = is_loopback(address) ? port->ips[0] : address_ip(address);

	return port_gid_index(port, &ip);
}

struct ibv_ah_attr cm_address_vector(const struct cm_id *id)
{
	struct ibv_ah_attr attr = {
		.grh = { .sgid_index = gid_index(id->port, &id->source),
			 .hop_limit = HOP_LIMIT,
			 .traffic_class = id->tos },
		.is_global = !profile.ib,
		.port_num = id->port->number,
	};

	if (id->peer_port) {
		attr.grh.dgid = id->peer_port->gids[gid_index(id->peer_port, &id->destination)].gid;
		attr.dlid = id->peer_port->lid;
	}
	return attr;
}

void cm_publish(struct cm_id *id)
{
	struct rdma_route *route = &id->rdma.route;

	memcpy(&route->addr.src_storage, &id->source, sizeof(id->source));
	memcpy(&route->addr.dst_storage, &id->destination, sizeof(id->destination));
	if (!id->port)
		return;

	struct ibv_ah_attr vector = cm_address_vector(id);
	struct rdma_ib_addr *gids = &route->addr.addr.ibaddr;

	id->rdma.verbs = shared_context(id->port->device);
	id->rdma.port_num = id->port->number;
	*gids = (struct rdma_ib_addr){ id->port->gids[vector.grh.sgid_index].gid, vector.grh.dgid,
				       htobe16(id->pkey) };
	if (id->state < CM_ROUTE_RESOLVED)
		return;
	id->path_record = (struct ibv_sa_path_rec){
		.dgid = gids->dgid,
		.sgid = gids->sgid,
		.dlid = htobe16(vector.dlid),
		.slid = htobe16(id->port->lid),
		.hop_limit = HOP_LIMIT,
		.traffic_class = id->tos,
		.reversible = 1,
		.pkey = gids->pkey,
		.mtu = profile.mtu,
	};
	route->path_rec = &id->path_record;
	route->num_paths = 1;
}

int rdma_bind_addr(struct rdma_cm_id *rdma, struct sockaddr *address)
{
	struct cm_id *id = cm_enter(rdma, SIMNIC_rdma_bind_addr);

	if (!id)
		return -1;
	int error = bind_id(id, address);

	if (!error)
		cm_publish(id);
	return cm_leave(error);
}

static int listen_on(struct cm_id *id)
{
	int error = id->state == CM_IDLE ? bind_id(id, &(union address){ .in = { AF_INET } }.any) : 0;

	if (error || id->state != CM_BOUND)
		return error ?: EINVAL;
	if (port_is_taken(id, address_port(&id->source), false))
		return EADDRINUSE;
	id->state = CM_LISTENING;
	cm_publish(id);
	return 0;
}

/* A request beyond the backlog is sent again until it fits, so the backlog is not modelled. */
int rdma_listen(struct rdma_cm_id *rdma, int backlog)
{
	struct cm_id *id = cm_enter(rdma, SIMNIC_rdma_listen);

	(void)backlog;
	return id ? cm_leave(listen_on(id)) : -1;
}

struct cm_id *cm_find_listener(const struct cm_id *caller)
{
	const union address *wanted = &caller->destination;
	struct cm_id *id;

	LIST_FOREACH(id, &bound[address_port(wanted)], same_port) {
		bool takes_family = id->source.any.sa_family == wanted->any.sa_family ||
				    (!serves_one_family(id) && wanted->any.sa_family == AF_INET);

		if (id->state == CM_LISTENING && id->rdma.ps == caller->rdma.ps && takes_family &&
		    (address_is_wildcard(&id->source) || same_host(&id->source, wanted)))
			return id;
	}
	return NULL;
}

/* A wildcard destination means this host. */
static void aim_at_self(union address *address)
{
	if (address->any.sa_family == AF_INET)
		address->in.sin_addr.s_addr = htobe32(INADDR_LOOPBACK);
	else if (address->any.sa_family == AF_INET6)
		address->in6.sin6_addr = in6addr_loopback;
	else
		memcpy(&address->ib.sib_addr, &profile.ports[0].gids[0].gid, sizeof(union ibv_gid));
}

static int resolve(struct cm_id *id, const struct sockaddr *source, const struct sockaddr *target)
{
	union address *destination = &id->destination, wildcard = { 0 };
	int error;

	if (id->state > CM_BOUND || copy_address(destination, target))
		return EINVAL;
	wildcard.any.sa_family = target->sa_family;
	if (id->state == CM_IDLE &&
	    (error = bind_id(id, source && source->sa_family ? source : &wildcard.any)))
		return error;
	if (id->source.any.sa_family != target->sa_family)
		return EINVAL;

	memcpy(&id->rdma.route.addr.dst_storage, destination, sizeof(*destination));
	if (address_is_wildcard(destination))
		aim_at_self(destination);
	id->peer_port = is_loopback(destination) ? id->port ?: profile.ports : port_with(destination);
	if (!id->peer_port) {
		cm_raise(id, RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH);
		return 0;
	}
	/* Every destination is local, so the route to it starts at that same address. */
	if (!id->port) {
		uint16_t number = address_port(&id->source);

		id->source = *destination;
		address_set_port(&id->source, id->rdma.ps, number);
		id->port = id->peer_port;
		take_pkey(id, destination);
	}
	id->state = CM_ADDRESS_RESOLVED;
	cm_raise(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	return 0;
}

int rdma_resolve_addr(struct rdma_cm_id *rdma, struct sockaddr *source,
		      struct sockaddr *destination, int timeout_ms)
{
	struct cm_id *id = cm_enter(rdma, SIMNIC_rdma_resolve_addr);

	(void)timeout_ms;
	return id ? cm_leave_awaiting(id, resolve(id, source, destination)) : -1;
}

int rdma_resolve_route(struct rdma_cm_id *rdma, int timeout_ms)
{
	struct cm_id *id = cm_enter(rdma, SIMNIC_rdma_resolve_route);

	if (!id)
		return -1;
	if (id->state != CM_ADDRESS_RESOLVED || timeout_ms <= 0)
		return cm_leave(violation(EINVAL, "rdma_resolve_route: no address, or no time"));
	id->state = CM_ROUTE_RESOLVED;
	cm_raise(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
	return cm_leave_awaiting(id, 0);
}
