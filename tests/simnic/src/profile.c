/* Lays out the ports and their GID tables. */
#include "profile.h"

#include <arpa/inet.h>
#include <pthread.h>

#include "nic.h"

/* Far above the host's own interface indices. */
#define IFINDEX_BASE 9000

struct profile profile;

union ibv_gid gid_from_ipv4(struct in_addr address)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

	memcpy(&gid.raw[12], &address, sizeof(address));
	return gid;
}

static void set_entry(struct port *port, unsigned index, union ibv_gid gid, enum ibv_gid_type type)
{
	port->gids[index] = (struct ibv_gid_entry){
		.gid = gid,
		.gid_index = index,
		.port_num = port->number,
		.gid_type = type,
		.ndev_ifindex = profile.infiniband ? 0 : port->ifindex,
	};
	if (index >= port->gid_count)
		port->gid_count = index + 1;
}

void port_set_gid(struct port *port, unsigned index, const union ibv_gid *gid)
{
	if (gid)
		set_entry(port, index, *gid,
			  profile.roce_v2 ? IBV_GID_TYPE_ROCE_V2 :
			  profile.roce_v1 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_IB);
	else
		port->gids[index] = (struct ibv_gid_entry){ 0 };
}

static void add_gid(struct port *port, union ibv_gid gid)
{
	if (profile.roce_mixed)
		set_entry(port, port->gid_count, gid, IBV_GID_TYPE_ROCE_V1);
	port_set_gid(port, port->gid_count, &gid);
}

static void lay_out_port(const char *netdev, const char *ipv4, const char *ipv6)
{
	struct port *port = &profile.ports[profile.port_count++];
	uint8_t number = profile.port_count;
	union ibv_gid link_local = { .raw = { 0xfe, 0x80, [8] = 2, [11] = 0xff, 0xfe, [15] = number } };

	port->device = profile.two_devices ? number - 1 : 0;
	port->number = profile.two_devices ? 1 : number;
	port->unreadable[GID_TABLE_LENGTH - 1] = profile.bad_gid;
	port->down = profile.port_down;
	port->netdev = netdev;
	port->ifindex = IFINDEX_BASE + number;
	if (!profile.ipv6_only)
		port->ips[port->ip_count++] = gid_from_ipv4((struct in_addr){ inet_addr(ipv4) });
	if (ipv6)
		inet_pton(AF_INET6, ipv6, &port->ips[port->ip_count++]);

	if (profile.infiniband)
		port->lid = 0x110 + number;
	/* An iWARP port's one GID is its Ethernet address. */
	add_gid(port, profile.iwarp ? (union ibv_gid){ .raw = { 2, [5] = number } } : link_local);
	for (unsigned i = 0; !profile.infiniband && !profile.iwarp && i < port->ip_count; i++)
		add_gid(port, port->ips[i]);
}

static void load(void)
{
	read_switches();
	profile.mtu = profile.infiniband ? IBV_MTU_4096 : IBV_MTU_1024;
	if (profile.no_device)
		return;
	profile.device_count = 1 + profile.two_devices;
	lay_out_port(SIMNIC_NETDEV, SIMNIC_ADDR, SIMNIC_ADDR6);
	if (profile.two_ports || profile.two_devices)
		lay_out_port(SIMNIC_PORT2_NETDEV, SIMNIC_PORT2_ADDR, NULL);
}

void profile_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
}

int pkey_index(uint16_t pkey)
{
	return pkey == DEFAULT_PKEY ? 0 : pkey == SECOND_PKEY && profile.two_pkeys ? 1 : -1;
}

struct port *port_of(const struct ibv_context *context, unsigned number)
{
	for (struct port *port = profile.ports; port < profile.ports + profile.port_count; port++)
		if (port->device == device_index(context->device) && port->number == number)
			return port;
	return NULL;
}

struct port *port_by_ip(const union ibv_gid *ip)
{
	for (struct port *port = profile.ports; port < profile.ports + profile.port_count; port++)
		for (unsigned i = 0; i < port->ip_count; i++)
			if (gid_equal(&port->ips[i], ip))
				return port;
	return NULL;
}

struct port *port_by_gid(const union ibv_gid *gid)
{
	for (struct port *port = profile.ports; port < profile.ports + profile.port_count; port++)
		for (unsigned i = 0; i < port->gid_count; i++)
			if (port->gids[i].port_num && gid_equal(&port->gids[i].gid, gid))
				return port;
	return NULL;
}

unsigned port_gid_index(const struct port *port, const union ibv_gid *ip)
{
	/* From the end, so that RoCE v2 wins over v1, as it does in rdma_cm. */
	for (unsigned i = port->gid_count; i-- > 0;)
		if (gid_equal(&port->gids[i].gid, ip))
			return i;
	return 0;
}
