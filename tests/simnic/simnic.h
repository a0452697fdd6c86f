/* The simulated NIC's control interface: what a test can count, break and hold.
 * A program needs no link to the library: simnic() is NULL unless it is preloaded. */
#ifndef SIMNIC_H
#define SIMNIC_H

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The devices, and the addresses of their interfaces. "Port 2", here and in the controls, is the
 * first device's under the two-ports profile, and the second device's only one under two-devices. */
#define SIMNIC_DEVICE "sim0"
#define SIMNIC_DEVICE2 "sim1"
#define SIMNIC_NETDEV "simeth1"
#define SIMNIC_ADDR "127.0.10.1"
#define SIMNIC_ADDR6 "::1"
#define SIMNIC_PORT2_NETDEV "simeth2"
#define SIMNIC_PORT2_ADDR "127.0.20.1"
/* Belongs to no interface: resolving it ends in RDMA_CM_EVENT_ADDR_ERROR. */
#define SIMNIC_UNREACHABLE_ADDR "127.0.99.1"

/* Calls that acquire something or do work. SIMNIC_ANY_CALL fails one of these. */
#define SIMNIC_WORK_CALLS(X)                                                                       \
	X(ibv_get_device_list) X(ibv_open_device) X(ibv_query_device) X(ibv_query_port)            \
	X(ibv_query_gid) X(ibv_query_pkey) X(ibv_fork_init) X(ibv_alloc_pd) X(ibv_reg_mr)          \
	X(ibv_create_comp_channel) X(ibv_create_cq) X(ibv_resize_cq) X(ibv_req_notify_cq)          \
	X(ibv_create_srq) X(ibv_create_qp) X(ibv_modify_qp) X(ibv_query_qp) X(ibv_create_ah)       \
	X(ibv_attach_mcast) X(ibv_post_send) X(ibv_post_recv) X(ibv_post_srq_recv)                 \
	X(rdma_get_devices) X(rdma_getaddrinfo) X(rdma_create_event_channel) X(rdma_create_id)     \
	X(rdma_bind_addr) X(rdma_listen) X(rdma_resolve_addr) X(rdma_resolve_route)                \
	X(rdma_set_option) X(rdma_migrate_id) X(rdma_create_qp) X(rdma_init_qp_attr)               \
	X(rdma_connect) X(rdma_accept) X(rdma_establish) X(rdma_reject) X(rdma_disconnect)         \
	X(rdma_join_multicast) X(ibv_reg_dmabuf_mr) X(getifaddrs)

/* Calls that a program repeats while it waits, and calls that release. They fail only when
 * asked for by kind, since the first vary in number and the second leak by failing. */
#define SIMNIC_OTHER_CALLS(X)                                                                      \
	X(ibv_poll_cq) X(ibv_get_cq_event) X(ibv_get_async_event) X(rdma_get_cm_event)             \
	X(ibv_dealloc_pd) X(ibv_dereg_mr) X(ibv_destroy_comp_channel) X(ibv_destroy_cq)            \
	X(ibv_destroy_srq) X(ibv_destroy_qp) X(ibv_destroy_ah) X(ibv_detach_mcast)                 \
	X(rdma_leave_multicast)

#define SIMNIC_CALL_ENUMERATOR(name) SIMNIC_##name,
enum simnic_call {
	SIMNIC_WORK_CALLS(SIMNIC_CALL_ENUMERATOR)
	SIMNIC_OTHER_CALLS(SIMNIC_CALL_ENUMERATOR)
	SIMNIC_ANY_CALL,
};

enum simnic_object {
	SIMNIC_CONTEXT, /* from ibv_open_device; rdma_cm's own context is not counted */
	SIMNIC_PD,
	SIMNIC_MR,
	SIMNIC_COMP_CHANNEL,
	SIMNIC_CQ,
	SIMNIC_SRQ,
	SIMNIC_QP,
	SIMNIC_AH,
	SIMNIC_MCAST, /* attachments and rdma_cm joins */
	SIMNIC_CM_CHANNEL,
	SIMNIC_CM_ID,
	SIMNIC_CM_EVENT, /* read and not yet acknowledged */
	SIMNIC_LIST,	 /* device lists */
	SIMNIC_ANY_OBJECT,
};

struct simnic_qp {
	uint32_t number;
	enum ibv_qp_type type;
	/* The options of ibv_set_ece, if that came before the QP was ready to receive. */
	uint32_t ece;
	struct ibv_qp_attr attr;
};

/* Memory such as a GPU's. It lasts as long as the process. */
struct simnic_memory {
	/* What a program passes to libfabric. The CPU faults on it, and ibv_reg_mr takes it only
	 * under the peer-memory profile. */
	uint8_t *address;
	/* The same bytes, for the test to fill and check. */
	uint8_t *view;
	size_t size;
	/* Its dma-buf, which ibv_reg_dmabuf_mr takes under the dmabuf profile. */
	int fd;
};

struct simnic {
	/* Whether SIMNIC_PROFILE names this profile, or one that includes it. The variable is read at the first call. */
	bool (*has_profile)(const char *name);

	/* Fails the nth call of a kind from now (1 is the next) with an errno, once; 0 disarms. */
	void (*fail_nth)(enum simnic_call kind, uint64_t nth, int error);
	/* The name of the call that failed since the last fail_nth, or NULL. */
	const char *(*failed_call)(void);

	/* Calls so far. One ibv_post_send is one doorbell. SIMNIC_ANY_CALL sums the work calls. */
	uint64_t (*calls)(enum simnic_call kind);
	/* Completions written to CQs so far, errors and flushes included. */
	uint64_t (*send_completions)(void);
	uint64_t (*recv_completions)(void);
	/* Objects that exist now. */
	uint64_t (*live)(enum simnic_object kind);
	/* Heap bytes that those objects hold, and how often the simulated NIC has allocated. */
	uint64_t (*heap_bytes)(void);
	uint64_t (*allocations)(void);
	/* Verbs rules broken so far. Each is also printed on standard error. */
	uint64_t (*violations)(void);
	/* How often device 0 or 1 has been opened, by ibv_open_device or by rdma_cm. */
	uint64_t (*opens)(unsigned device);
	/* Live regions that have all of these IBV_ACCESS_ flags. */
	uint64_t (*regions_with)(unsigned access);
	/* Describes as many QPs as fit, and returns how many exist. */
	size_t (*qps)(struct simnic_qp *list, size_t room);

	struct simnic_memory (*device_alloc)(size_t size);

	/* Puts 16 bytes in an entry of a GID table, or empties it for NULL, and raises
	 * IBV_EVENT_GID_CHANGE. The interface keeps its addresses. */
	void (*set_gid)(uint8_t port, unsigned index, const void *gid);
	/* From now on, a query of this entry fails. */
	void (*break_gid)(uint8_t port, unsigned index);
	/* Raises IBV_EVENT_LID_CHANGE. Address handles made for the old LID from now on lead nowhere. */
	void (*set_lid)(uint8_t port, uint16_t lid);

	/* Raises IBV_EVENT_PORT_ERR or _ACTIVE. While a port is down, its RC requests end in
	 * IBV_WC_RETRY_EXC_ERR, its handshakes in RDMA_CM_EVENT_UNREACHABLE, and its datagrams are lost. */
	void (*set_port)(uint8_t port, bool up);
	/* Raises IBV_EVENT_DEVICE_FATAL and RDMA_CM_EVENT_DEVICE_REMOVAL, and moves every QP to
	 * error. From then on only polls, posts (which flush) and releases succeed. */
	void (*device_fatal)(void);
	/* The same, but nothing is flushed: no completion or last-WQE event comes again. */
	void (*device_vanishes)(void);
	/* Raises IBV_EVENT_QP_FATAL for every QP, and moves it to error. */
	void (*fail_qps)(void);
	/* Raises IBV_EVENT_SRQ_ERR for every SRQ, whose receives never complete. Its QPs fail as
	 * above, with no last-WQE event. */
	void (*fail_srqs)(void);
	/* Raises IBV_EVENT_CQ_ERR for every CQ that has a QP. Its polls and its QPs fail. */
	void (*fail_cqs)(void);
	/* Ends every connection as the death of its passive or its active side would: that
	 * side's QP goes to error, and both ids get RDMA_CM_EVENT_DISCONNECTED. */
	void (*drop_connections)(bool passive_side);

	/* While on, a post to a full SRQ is refused, but is no violation. */
	void (*excuse_full_srq)(bool on);
	/* While on, a new QP takes the number of the QP most recently destroyed. */
	void (*reuse_qp_numbers)(bool on);
	/* While on, a QP that enters the error state holds one of its SRQ's receives, as if a message
	 * had half arrived. The flush and the last-WQE event come 20 ms later, unless the QP is gone. */
	void (*slow_last_wqe)(bool on);
	/* While on, posted sends stay in flight. Turning it off delivers them in order. One that follows
	 * a read with no fence has taken its bytes by then. On iWARP, sends and writes complete at once. */
	void (*hold_delivery)(bool on);
};

static inline const struct simnic *simnic(void)
{
	/* A null handle is glibc's RTLD_DEFAULT, which only _GNU_SOURCE would name. */
	return (const struct simnic *)dlsym(NULL, "simnic_control");
}

#endif
