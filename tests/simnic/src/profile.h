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
#define MAX_RD_ATOMIC 16
#define MAX_MESSAGE (1u << 30)
#define DEFAULT_PKEY 0xffff
#define SECOND_PKEY 0x8001

struct port {
	uint8_t device, number;
	atomic_bool down;
	uint16_t lid;
	const char *netdev;
	unsigned ifindex;
	/* The interface's addresses, IPv4 ones in their IPv6-mapped form. */
	union ibv_gid ips[2];
	unsigned ip_count;
	/* An empty entry has a port_num of 0. None from gid_count on is filled. */
	struct ibv_gid_entry gids[GID_TABLE_LENGTH];
	unsigned gid_count;
	bool unreadable[GID_TABLE_LENGTH];
};

/* README.md says what each does. */
#define PROFILE_SWITCHES(X) \
	X(roce_v2, "roce-v2") X(roce_v1, "roce-v1") X(roce_mixed, "roce-mixed") \
	X(ib, "ib") X(ib_grh, "ib-grh") X(iwarp, "iwarp") \
	X(ipv6_only, "ipv6-only") X(two_ports, "two-ports") X(two_devices, "two-devices") \
	X(two_pkeys, "two-pkeys") X(no_device, "no-device") X(bad_gid, "bad-gid") \
	X(no_inline, "no-inline") X(one_sge, "one-sge") X(one_read_sge, "one-read-sge") \
	X(needs_sge, "needs-sge") X(small_cq, "small-cq") X(no_atomics, "no-atomics") \
	X(no_ud, "no-ud") X(no_multicast, "no-multicast") X(no_srq, "no-srq") \
	X(no_resize, "no-resize") X(fragile_resize, "fragile-resize") X(no_last_wqe, "no-last-wqe") \
	X(silent_errno, "silent-errno") X(flush_unsignalled, "flush-unsignalled") X(lazy_flush, "lazy-flush") \
	X(reflush, "reflush") X(refuse_late_posts, "refuse-late-posts") X(sends_overtake, "sends-overtake") \
	X(dmabuf, "dmabuf") X(peer_memory, "peer-memory") X(odp, "odp") \
	X(ece, "ece") X(port_down, "port-down") X(no_access, "no-access")

struct limits {
	unsigned vendor, sge, inline_data, wr;
	int cqe;
};

#define SWITCH_FIELD(field, name) bool field;
struct profile {
	PROFILE_SWITCHES(SWITCH_FIELD)

	bool infiniband;
	enum ibv_mtu mtu;
	struct limits max;
	unsigned max_read_sge, device_count, port_count;
	/* Those of every device. */
	struct port ports[MAX_PORTS];
};

extern struct profile profile;

void read_switches(void);
void profile_load(void);
bool profile_has(const char *name);

/* Each is NULL if there is none. */
struct port *port_of(const struct ibv_context *context, unsigned number);
struct port *port_by_ip(const union ibv_gid *ip);
struct port *port_by_gid(const union ibv_gid *gid);

/* Fills an entry with a GID of the port's newest type, or empties it if there is none. */
void port_set_gid(struct port *port, unsigned index, const union ibv_gid *gid);
/* Negative if the ports lack this partition key. */
int pkey_index(uint16_t pkey);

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

static inline unsigned pkey_count(void)
{
	return profile.iwarp ? 0 : 1 + profile.two_pkeys;
}

static inline unsigned mtu_bytes(void)
{
	return 128u << profile.mtu;
}

#endif
