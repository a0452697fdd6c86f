/* Reads SIMNIC_PROFILE and lays out the ports and their GID tables. */
#include "profile.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "simnic.h"

/* Far above the host's own interface indices. */
#define IFINDEX_BASE 9000

struct profile profile;

static bool *switch_named(const char *name, size_t length)
{
	static const struct {
		const char *name;
		bool *value;
	} switches[] = {
		{ "roce-v2", &profile.roce_v2 },       { "roce-v1", &profile.roce_v1 },
		{ "roce-mixed", &profile.roce_mixed }, { "ipv6-only", &profile.ipv6_only },
		{ "ib", &profile.ib },		       { "ib-grh", &profile.ib_grh },
		{ "two-ports", &profile.two_ports },   { "no-inline", &profile.no_inline },
		{ "one-sge", &profile.one_sge },       { "no-atomics", &profile.no_atomics },
		{ "small-cq", &profile.small_cq },     { "no-device", &profile.no_device },
	};

	for (size_t i = 0; i < sizeof(switches) / sizeof(*switches); i++)
		if (strlen(switches[i].name) == length && !memcmp(switches[i].name, name, length))
			return switches[i].value;
	return NULL;
}

/* A misspelt profile ends the process, since the run would otherwise test the wrong device. */
static void read_switches(const char *list)
{
	while (list && *(list += strspn(list, ","))) {
		size_t length = strcspn(list, ",");
		bool *value = switch_named(list, length);

		if (!value) {
			fprintf(stderr, "simnic: no profile is named %.*s\n", (int)length, list);
			abort();
		}
		*value = true;
		list += length;
	}
}

union ibv_gid gid_from_ipv4(struct in_addr address)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

	memcpy(&gid.raw[12], &address, sizeof(address));
	return gid;
}

static void add_entry(struct port *port, union ibv_gid gid, enum ibv_gid_type type)
{
	port->gids[port->gid_count] = (struct ibv_gid_entry){
		.gid = gid,
		.gid_index = port->gid_count,
		.port_num = port->number,
		.gid_type = type,
		.ndev_ifindex = profile.infiniband ? 0 : port->ifindex,
	};
	port->gid_count++;
}

static void add_roce_gid(struct port *port, union ibv_gid gid)
{
	if (profile.roce_v1 || profile.roce_mixed)
		add_entry(port, gid, IBV_GID_TYPE_ROCE_V1);
	if (!profile.roce_v1)
		add_entry(port, gid, IBV_GID_TYPE_ROCE_V2);
}

static void lay_out_port(uint8_t number, const char *netdev, const char *ipv4, const char *ipv6)
{
	struct port *port = &profile.ports[profile.port_count++];
	union ibv_gid link_local = { .raw = { 0xfe, 0x80, [8] = 2, [11] = 0xff, 0xfe, [15] = number } };

	port->number = number;
	port->netdev = netdev;
	port->ifindex = IFINDEX_BASE + number;
	if (!profile.ipv6_only)
		port->ips[port->ip_count++] = gid_from_ipv4((struct in_addr){ inet_addr(ipv4) });
	if (ipv6)
		inet_pton(AF_INET6, ipv6, &port->ips[port->ip_count++]);

	if (profile.infiniband) {
		port->lid = 0x110 + number;
		add_entry(port, link_local, IBV_GID_TYPE_IB);
		return;
	}
	add_roce_gid(port, link_local);
	for (unsigned i = 0; i < port->ip_count; i++)
		add_roce_gid(port, port->ips[i]);
}

static void load(void)
{
	read_switches(getenv("SIMNIC_PROFILE"));
	profile.infiniband = profile.ib || profile.ib_grh;
	profile.roce_v2 = !profile.infiniband && !profile.roce_v1;
	profile.mtu = profile.infiniband ? IBV_MTU_4096 : IBV_MTU_1024;
	profile.max_sge = profile.one_sge ? 1 : MAX_SGE;
	profile.max_cqe = profile.small_cq ? 1023 : (1 << 22) - 1;
	if (profile.no_device)
		return;
	lay_out_port(1, SIMNIC_NETDEV, SIMNIC_ADDR, SIMNIC_ADDR6);
	if (profile.two_ports)
		lay_out_port(2, SIMNIC_PORT2_NETDEV, SIMNIC_PORT2_ADDR, NULL);
}

void profile_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
}

bool profile_has(const char *name)
{
	const bool *value = switch_named(name, strlen(name));

	profile_load();
	return value && *value;
}

struct port *port_by_number(unsigned number)
{
	return number >= 1 && number <= profile.port_count ? &profile.ports[number - 1] : NULL;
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
			if (gid_equal(&port->gids[i].gid, gid))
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
