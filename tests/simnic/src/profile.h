/* What the device is: its limits, ports and addresses, as SIMNIC_PROFILE chose them. */
#ifndef PROFILE_H
#define PROFILE_H

#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#define MAX_PORTS 2
#define GID_TABLE_LENGTH 8
#define MAX_SGE 30
#define MAX_INLINE 512
#define MAX_WR 32768
#define MAX_RD_ATOMIC 16
#define MAX_MESSAGE (1u << 30)
#define DEFAULT_PKEY 0xffff

struct port {
	uint8_t number;
	atomic_bool down;
	uint16_t lid;
	const char *netdev;
	unsigned ifindex;
	/* The interface's addresses, IPv4 ones in their IPv6-mapped form. */
	union ibv_gid ips[2];
	unsigned ip_count;
	struct ibv_gid_entry gids[GID_TABLE_LENGTH];
	unsigned gid_count;
};

struct profile {
	bool roce_v2, roce_v1, roce_mixed, ipv6_only, ib, ib_grh, two_ports;
	bool no_inline, one_sge, no_atomics, small_cq, no_device;

	bool infiniband;
	enum ibv_mtu mtu;
	unsigned max_sge, port_count;
	int max_cqe;
	struct port ports[MAX_PORTS];
};

extern struct profile profile;

void profile_load(void);
bool profile_has(const char *name);

/* Each is NULL if there is none. */
struct port *port_by_number(unsigned number);
struct port *port_by_ip(const union ibv_gid *ip);
struct port *port_by_gid(const union ibv_gid *gid);

/* The index of the GID that carries an IP address's traffic on a port. */
unsigned port_gid_index(const struct port *port, const union ibv_gid *ip);
union ibv_gid gid_from_ipv4(struct in_addr address);

static inline bool gid_equal(const union ibv_gid *a, const union ibv_gid *b)
{
	return !memcmp(a, b, sizeof(*a));
}

static inline bool gid_is_ipv4(const union ibv_gid *gid)
{
	return !gid->global.subnet_prefix && !memcmp(&gid->raw[8], "\0\0\xff\xff", 4);
}

static inline bool gid_is_multicast(const union ibv_gid *gid)
{
	return gid->raw[0] == 0xff || (gid_is_ipv4(gid) && gid->raw[12] >> 4 == 0xe);
}

static inline unsigned mtu_bytes(void)
{
	return 128u << profile.mtu;
}

#endif
