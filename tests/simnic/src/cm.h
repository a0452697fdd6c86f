/* rdma_cm's objects. One lock, taken before any verbs lock, covers them all. It is recursive,
 * since on iWARP a QP that rdma_cm moves to error ends its connection in turn. */
#ifndef CM_H
#define CM_H

#include <infiniband/ib.h>
#include <rdma/rdma_cma.h>
#include <sys/queue.h>

#include "nic.h"

/* The room for private data in each InfiniBand CM message, which arrives padded to it. */
enum { REQUEST_BYTES = 92, IP_HEADER_BYTES = 36, REPLY_BYTES = 196, REJECT_BYTES = 148 };
/* iWARP takes all that librdmacm can pass, and pads nothing. */
enum { STREAM_BYTES = 255 };

union address {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
	struct sockaddr_ib ib;
};

enum cm_state {
	CM_IDLE,
	CM_BOUND,
	CM_LISTENING,
	CM_ADDRESS_RESOLVED,
	CM_ROUTE_RESOLVED,
	CM_REQUEST_SENT,
	CM_REQUEST_RECEIVED,
	CM_REPLY_SENT,
	CM_REPLY_RECEIVED,
	CM_ESTABLISHED,
	CM_DISCONNECT_SENT,
	CM_DISCONNECT_RECEIVED,
	CM_ENDED,
};

struct cm_channel {
	struct rdma_event_channel rdma;
	struct event_queue events;
	atomic_int users;
};

struct cm_id {
	struct rdma_cm_id rdma;
	enum cm_state state;
	/* Made with no channel: it has a private one, and its calls wait for their event. */
	bool synchronous;
	bool passive, reuse_address, one_family;
	uint8_t tos, ack_timeout;
	uint16_t pkey;
	struct ibv_ece local_ece, remote_ece;

	/* The kernel's view, which the public struct learns from calls and events. */
	union address source, destination;
	struct port *port, *peer_port;
	struct ibv_sa_path_rec path_record;

	struct cm_id *peer;
	uint32_t qp_num, psn, peer_psn;
	/* The peer's parameters, with the two read depths turned to this side's view. */
	struct rdma_conn_param offer;
	uint8_t retry_count;

	struct membership *memberships;
	struct event_source events;
	bool holds_port;
	LIST_ENTRY(cm_id) same_port, all;
};

struct cm_event {
	struct event link;
	struct rdma_cm_event rdma;
	uint8_t private_data[STREAM_BYTES];
};

LIST_HEAD(cm_list, cm_id);
extern struct cm_list cm_ids;

/* cm_id.c */
/* Counts the call and takes the lock; or returns NULL, with errno set, if it must fail. */
struct cm_id *cm_enter(struct rdma_cm_id *id, enum simnic_call kind);
void cm_lock(void);
/* Unlocks, and turns an errno into the call's result. */
int cm_leave(int error);
/* The same for a call that ends in an event, which a synchronous id waits for. */
int cm_leave_awaiting(struct cm_id *id, int error);
struct cm_id *cm_new_id(struct rdma_event_channel *channel, void *context, enum rdma_port_space ps);
void cm_remove_device(void);

/* cm_event.c */
struct cm_event *cm_new_event(struct cm_id *id, enum rdma_cm_event_type type, int status);
void cm_post(struct cm_event *event);
void cm_raise(struct cm_id *id, enum rdma_cm_event_type type, int status);

static inline struct event_queue *cm_queue(const struct cm_id *id)
{
	return &((struct cm_channel *)id->rdma.channel)->events;
}

/* address.c */
/* 0 for a family that rdma_cm does not know. */
size_t address_size(const struct sockaddr *address);
union ibv_gid address_ip(const union address *address);
void address_from_ip(union address *address, const union ibv_gid *ip);
bool address_is_wildcard(const union address *address);
uint16_t address_port(const union address *address);
void address_set_port(union address *address, enum rdma_port_space ps, uint16_t port);

/* cm_route.c */
/* Copies the kernel's view of an id's device and addresses into the public struct. */
void cm_publish(struct cm_id *id);
void cm_release_port(struct cm_id *id);
struct cm_id *cm_find_listener(const struct cm_id *caller);
struct ibv_ah_attr cm_address_vector(const struct cm_id *id);

/* cm_connect.c */
/* Tells the peer whatever it would hear when this id goes away. */
void cm_abandon(struct cm_id *id);
/* The library's own part when a reply is read for an id that has a QP. Returns an errno. */
int cm_finish_connecting(struct cm_id *id);
void cm_drop_connections(bool passive_side);
/* Ends the handshakes that wait for an answer through a port that has gone down. */
void cm_time_out(const struct port *down);

/* cm_stream.c */
/* Readies the QPs of an accepted request and of its peer. Returns an errno. */
int cm_start_stream(struct cm_id *passive);
void cm_end_stream(struct cm_id *id);
void cm_forget_stream(struct cm_id *id);

/* cm_qp.c: these act on the id's QP if it has one, and return an errno. */
int cm_ready_qp(struct cm_id *id);
int cm_fail_qp(struct cm_id *id);

/* cm_multicast.c */
void cm_leave_all(struct cm_id *id);

#endif
