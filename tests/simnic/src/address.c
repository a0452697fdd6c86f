/* Socket addresses of the three families that rdma_cm knows, and rdma_getaddrinfo. */
#include <netdb.h>
#include <stdlib.h>

#include "cm.h"

size_t address_size(const struct sockaddr *address)
{
	switch (address ? address->sa_family : AF_UNSPEC) {
	case AF_INET:
		return sizeof(struct sockaddr_in);
	case AF_INET6:
		return sizeof(struct sockaddr_in6);
	case AF_IB:
		return sizeof(struct sockaddr_ib);
	default:
		return 0;
	}
}

union ibv_gid address_ip(const union address *address)
{
	union ibv_gid ip;

	if (address->any.sa_family == AF_INET)
		return gid_from_ipv4(address->in.sin_addr);
	if (address->any.sa_family == AF_INET6)
		memcpy(&ip, &address->in6.sin6_addr, sizeof(ip));
	else
		memcpy(&ip, &address->ib.sib_addr, sizeof(ip));
	return ip;
}

void address_from_ip(union address *address, const union ibv_gid *ip)
{
	memset(address, 0, sizeof(*address));
	address->any.sa_family = gid_is_ipv4(ip) ? AF_INET : AF_INET6;
	if (gid_is_ipv4(ip))
		memcpy(&address->in.sin_addr, &ip->raw[12], sizeof(address->in.sin_addr));
	else
		memcpy(&address->in6.sin6_addr, ip, sizeof(*ip));
}

bool address_is_wildcard(const union address *address)
{
	union ibv_gid ip = address_ip(address);

	if (address->any.sa_family == AF_INET)
		return address->in.sin_addr.s_addr == INADDR_ANY;
	return !ip.global.subnet_prefix && !ip.global.interface_id;
}

uint16_t address_port(const union address *address)
{
	if (address->any.sa_family == AF_IB)
		return (uint16_t)be64toh(address->ib.sib_sid & address->ib.sib_sid_mask);
	/* The two IP families keep it at one offset. */
	return be16toh(address->in.sin_port);
}

void address_set_port(union address *address, enum rdma_port_space ps, uint16_t port)
{
	if (address->any.sa_family == AF_IB) {
		address->ib.sib_sid = htobe64((uint64_t)ps << 16 | port);
		address->ib.sib_sid_mask = UINT64_MAX;
	} else {
		address->in.sin_port = htobe16(port);
	}
}

/* From plain malloc, since the real rdma_freeaddrinfo frees it. */
static void set_side(struct sockaddr **side, socklen_t *side_length, const void *address,
		     socklen_t length)
{
	if (length && (*side = malloc(length))) {
		memcpy(*side, address, length);
		*side_length = length;
	}
}

/* Returns getaddrinfo's own code, as the real call does. */
static int look_up(const char *node, const char *service, struct rdma_addrinfo *info)
{
	bool passive = info->ai_flags & RAI_PASSIVE;
	bool as_gid = info->ai_family == AF_IB && info->ai_flags & RAI_FAMILY &&
		      info->ai_flags & RAI_NUMERICHOST;
	struct addrinfo *found, hints = {
		.ai_flags = (passive ? AI_PASSIVE : 0) |
			    (info->ai_flags & RAI_NUMERICHOST ? AI_NUMERICHOST : 0),
		.ai_family = info->ai_family == AF_IB ? AF_UNSPEC : info->ai_family,
		.ai_socktype = info->ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM,
	};
	int code = getaddrinfo(node, service, &hints, &found);
	union address address = { 0 };

	if (code)
		return code;
	memcpy(&address, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);

	if (!info->ai_qp_type)
		info->ai_qp_type = IBV_QPT_RC;
	if (!info->ai_port_space)
		info->ai_port_space = info->ai_qp_type == IBV_QPT_UD ? RDMA_PS_UDP : RDMA_PS_TCP;
	if (as_gid) {
		union ibv_gid gid = address_ip(&address);
		uint16_t port = address_port(&address);

		address.ib = (struct sockaddr_ib){ .sib_family = AF_IB, .sib_pkey = DEFAULT_PKEY };
		memcpy(&address.ib.sib_addr, &gid, sizeof(gid));
		address_set_port(&address, info->ai_port_space, port);
	}
	info->ai_flags &= RAI_PASSIVE;
	info->ai_family = address.any.sa_family;
	set_side(passive ? &info->ai_src_addr : &info->ai_dst_addr,
		 passive ? &info->ai_src_len : &info->ai_dst_len, &address, address_size(&address.any));
	return 0;
}

int rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints,
		     struct rdma_addrinfo **result)
{
	static const struct rdma_addrinfo no_hints;

	if (enter(SIMNIC_rdma_getaddrinfo) || !any_device())
		return -1;
	if (!node && !service && !hints)
		return fail_negative(EINVAL);
	if (!hints)
		hints = &no_hints;

	struct rdma_addrinfo info = {
		.ai_flags = hints->ai_flags,
		.ai_family = hints->ai_family,
		.ai_qp_type = hints->ai_qp_type,
		.ai_port_space = hints->ai_port_space,
	};

	if (node || service) {
		int code = look_up(node, service, &info);

		if (code)
			return code;
	} else {
		set_side(&info.ai_dst_addr, &info.ai_dst_len, hints->ai_dst_addr, hints->ai_dst_len);
	}
	if (!info.ai_src_len)
		set_side(&info.ai_src_addr, &info.ai_src_len, hints->ai_src_addr, hints->ai_src_len);
	if (!(*result = malloc(sizeof(info)))) {
		free(info.ai_src_addr);
		free(info.ai_dst_addr);
		return -1;
	}
	**result = info;
	return 0;
}
