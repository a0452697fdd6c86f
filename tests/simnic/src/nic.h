/* The verbs objects, each of which begins with its public struct.
 *
 * A send runs to its end in the thread that posts it, or in the one that unblocks it.
 * Lock order: the sender's send lock, multicast groups, a receive lock, an SRQ, a CQ, an event
 * queue. No thread holds two send locks: it notes the other QP and wakes it afterwards. */
#ifndef NIC_H
#define NIC_H

#include <sys/uio.h>

#include "events.h"
#include "profile.h"
#include "table.h"

/* The header wraps these in inline functions; the library defines what lies beneath. */
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

#define GRH_BYTES 40
#define MULTICAST_QPN 0xffffff
#define FIRST_MULTICAST_LID 0xc000

/* Extended as every driver's is, since vendor libraries assume so, but with one extended call. */
struct context {
	struct verbs_context verbs;
	struct event_queue async;
	atomic_int users;
	struct context *next;
};

struct pd {
	struct ibv_pd ibv;
	atomic_int users;
};

/* Where an address vector leads. */
struct path {
	struct ibv_ah_attr attr;
	struct port *from;
	/* NULL for multicast, and for an address that nobody has. */
	struct port *to;
};

struct ah {
	struct ibv_ah ibv;
	struct path path;
};

struct cqe {
	struct ibv_wc wc;
	struct qp *qp;
	/* Polling a send's entry frees the send queue up to here. */
	uint32_t send_end;
	bool is_receive;
};

struct cq {
	struct ibv_cq ibv;
	spinlock lock;
	struct cqe *ring;
	uint32_t head;
	atomic_uint count;
	enum { UNARMED, ARMED_SOLICITED, ARMED } arming;
	/* By an overrun or on request. Every poll then fails. */
	atomic_bool broken;
	atomic_int users;
	struct event_source notifications, async;
};

/* QPs whose send queues wait for something, oldest first. */
struct waitlist {
	struct waiter {
		struct waiter *next;
		uint32_t qp_num;
	} *first, *last;
};

struct receive {
	uint64_t wr_id;
	int num_sge;
	struct ibv_sge sg_list[];
};

struct receive_queue {
	char *ring;
	uint32_t depth, max_sge, head, count;
	/* A slot is taken from its post until its completion is polled. */
	uint32_t posted;
	atomic_uint polled;
};

struct srq {
	struct ibv_srq ibv;
	spinlock lock;
	struct receive_queue queue;
	uint32_t limit;
	struct waitlist waiters;
	atomic_bool failed;
	atomic_int users;
	struct srq *next;
	struct event_source async;
};

/* A QP's locks outlive it, so that a peer can take one and then see whether the QP is there. */
struct qp_slot {
	struct slot slot;
	spinlock send_lock, receive_lock;
	/* Written under both locks. */
	struct qp *qp;
	/* On iWARP, the id whose connection the QP carries. */
	struct cm_id *stream;
	char own_cache_lines[96];
};

struct qp {
	struct ibv_qp ibv;
	struct qp_slot *slot;
	/* Written under the receive lock. */
	_Atomic enum ibv_qp_state state;
	/* Written under both locks. */
	struct ibv_qp_attr attr;
	struct port *port;
	struct path path;
	bool signal_all, ece_is_set;
	uint32_t ece_wanted, ece_in_effect;
	/* A flush has been asked for, and the send queue has yet to do it. */
	atomic_bool flush_due;

	/* Under the send lock. */
	struct pending_send *first_pending, *last_pending;
	uint32_t sends_posted, sends_finished;
	atomic_uint sends_freed;
	/* Pending requests that have not completed, and reads and atomics that no fence follows. */
	uint32_t uncompleted, unfenced_fetches;
	/* Under flush-unsignalled: the sends that ended silently since the last completion. */
	uint64_t *silent_ids;
	uint32_t silent_count;

	/* Under the receive lock. */
	struct receive_queue receives;
	struct waitlist waiters;
	bool heard_from_peer, holds_shared_receive;
	uint64_t held_wr_id;

	atomic_int groups;
	struct event_source async;
};

/* Host memory that a work request names, with its keys checked. */
struct buffer {
	struct iovec parts[MAX_SGE + 1];
	int count;
	uint64_t length;
};

/* The outcome of a request that cannot run yet; otherwise an enum ibv_wc_status. */
#define MUST_WAIT (-1)

/* device.c */
extern _Atomic uint64_t device_opens[MAX_PORTS];
unsigned device_index(const struct ibv_device *device);
/* False, with errno set, if there is none. */
bool any_device(void);
struct ibv_context *shared_context(unsigned device);
void raise_async(struct ibv_context *context, struct ibv_async_event event);
/* On each context of the port's device, or of every device if there is no port. */
void raise_everywhere(const struct port *port, enum ibv_event_type type);
/* Drops an object's unread async events and awaits the rest: EBUSY or 0. */
int retire_async(struct ibv_context *context, struct event_source *source, const char *call);

static inline struct context *context_of(struct ibv_context *context)
{
	return (void *)((char *)context - offsetof(struct context, verbs.context));
}

static inline void hold_context(struct ibv_context *context, int change)
{
	context_of(context)->users += change;
}

static inline void hold_pd(struct ibv_pd *pd, int change)
{
	((struct pd *)pd)->users += change;
}

/* device_memory.c */
struct simnic_memory device_alloc(size_t size);
/* Where the NIC reaches a range of device memory, or NULL. The second sets errno. */
void *peer_memory_view(const void *address, size_t length);
void *dmabuf_view(int fd, uint64_t offset, size_t length);

/* faults.c */
extern atomic_bool completions_lost, last_wqe_is_slow;
void kill_device(void);
void remove_device(void);
void fail_qps(void);
void fail_srqs(void);
void fail_cqs(void);
/* What a QP does to its SRQ as it enters the error state. Needs the receive lock. */
void qp_leave_srq(struct qp *qp);

/* srq.c */
void srq_fail_all(void);

/* cm_stream.c: needs every verbs lock released. */
void end_stream_of(uint32_t qp_num);

/* memory.c */
uint64_t regions_with(unsigned access);
/* These return NULL or false for a bad key, domain, range or access. */
void *map_remote(struct ibv_pd *pd, uint32_t rkey, uint64_t address, uint64_t length,
		 unsigned access);
bool map_local(struct ibv_pd *pd, const struct ibv_sge *list, int count, unsigned access,
	       struct buffer *buffer);
/* Copies all of one buffer into another that has room for it past the offset. */
void buffer_copy(const struct buffer *to, uint64_t offset, const struct buffer *from);

static inline void buffer_wrap(struct buffer *buffer, void *bytes, uint64_t length)
{
	buffer->parts[0] = (struct iovec){ bytes, length };
	buffer->count = 1;
	buffer->length = length;
}

/* cq.c */
int cq_poll(struct ibv_cq *cq, int count, struct ibv_wc *wc);
int cq_arm(struct ibv_cq *cq, int solicited_only);
/* Starts an entry whose other fields are junk. */
void cqe_init(struct cqe *cqe, struct qp *qp, uint64_t wr_id, enum ibv_wc_status status,
	      bool is_receive);
void cq_push(const struct cqe *cqe, bool solicited);
void cq_fail(struct cq *cq);
void cq_drop_entries(struct ibv_cq *cq, struct qp *qp);

/* qp.c */
extern struct table qp_table;
extern atomic_bool reuse_qp_numbers;
/* Returns the QP with that one lock held, or NULL. */
struct qp *qp_lock_sends(uint32_t qp_num);
struct qp *qp_lock_receives(uint32_t qp_num);
void qp_lock_both(struct qp *qp);
/* Also wakes what the thread has noted. */
void qp_unlock_both(struct qp *qp);
void qp_for_each(void (*visit)(uint32_t qp_num));
void qp_raise(struct qp *qp, enum ibv_event_type type);
size_t qp_describe_all(struct simnic_qp *list, size_t room);

/* qp_state.c */
/* Needs the receive lock, and a later wake_noted to flush the sends. */
void qp_enter_error(struct qp *qp);
void qp_force_error(uint32_t qp_num);
/* Whether work that is posted to a QP in error waits for the next ibv_modify_qp. */
bool qp_flushes_lazily(const struct qp *qp);
/* Forgets all work and completions. Needs both locks. */
void qp_reset(struct qp *qp);

/* waitlist.c */
extern __thread struct waitlist noted;
void waitlist_add(struct waitlist *list, uint32_t qp_num);
void waitlist_add_once(struct waitlist *list, uint32_t qp_num);
/* 0 if the list is empty. */
uint32_t waitlist_take(struct waitlist *list);
/* Empties a list into the QPs that this thread will wake. */
void note_waiters(struct waitlist *list);
/* Needs every lock released. */
void wake_noted(void);

/* send.c */
extern atomic_bool delivery_held;
int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
/* Runs what a QP has pending, as far as it can. A later wake_noted finishes the job. */
void resume_sends(uint32_t qp_num);
void drop_pending_sends(struct qp *qp);

/* receive.c */
/* A message as its receiver sees it. */
struct arrival {
	const struct ibv_send_wr *wr;
	const struct buffer *payload;
	uint32_t sender;
	/* For a datagram only. */
	const struct path *path;
	const void *grh;
};

extern atomic_bool full_srq_is_excused;
void receive_queue_init(struct receive_queue *queue, uint32_t depth, uint32_t max_sge);
int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
/* Consumes a receive and returns its status, or MUST_WAIT. Both need the receive lock. */
int receive_message(struct qp *qp, const struct arrival *arrival);
void flush_receives(struct qp *qp);
/* Takes an SRQ's oldest receive, if it has one. */
bool srq_take(struct srq *srq, uint64_t *wr_id);

/* path.c: 0, or the errno for an address vector that the device refuses. */
int path_resolve(struct path *path, const struct ibv_context *context, const struct ibv_ah_attr *attr);

/* rc.c and ud.c: run one request under the send lock, and return its outcome. */
int rc_execute(struct qp *qp, const struct ibv_send_wr *wr, const struct buffer *local);
int ud_execute(struct qp *qp, const struct ibv_send_wr *wr, const struct buffer *local);
void ud_deliver(uint32_t qp_num, const struct port *port, uint32_t qkey,
		const struct arrival *arrival);

/* multicast.c */
void multicast_deliver(uint32_t qkey, const struct arrival *arrival);

#endif
