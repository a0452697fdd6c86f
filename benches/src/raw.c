/* The floor: the same rounds on libibverbs alone, between two QPs of the first active port. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <netinet/in.h>

#include "bench.h"

#define DEPTH (4 * WINDOW)
#define QKEY 0x11111111
/* For verbs calls that return an errno, and for those that return an object. */
#define SUCCEED(call) MUST(-(long)(call))
#define OBTAIN(call) ((call) ?: (fail(#call, errno), NULL))

struct link {
	struct workload workload;
	struct ibv_qp *sender, *receiver;
	struct ibv_sge receive_sges[WINDOW], send_sge;
	struct ibv_recv_wr receive;
	struct ibv_send_wr sends[WINDOW];
};

static struct ibv_pd *pd;
static struct ibv_port_attr port;
static struct ibv_ah_attr route;

static bool find_active_port(struct ibv_context *context)
{
	for (route.port_num = 1; !ibv_query_port(context, route.port_num, &port); route.port_num++)
		if (port.state == IBV_PORT_ACTIVE)
			return true;
	return false;
}

/* On RoCE, the GID of an IPv4 address is the one that the providers' connections use. */
static void route_to_self(struct ibv_context *context)
{
	union ibv_gid gid;

	route.dlid = port.lid;
	route.is_global = 1;
	route.grh.hop_limit = 64;
	for (int i = 0; i < port.gid_tbl_len && !ibv_query_gid(context, route.port_num, i, &gid); i++) {
		if (!i || IN6_IS_ADDR_V4MAPPED((struct in6_addr *)&gid)) {
			route.grh.sgid_index = i;
			route.grh.dgid = gid;
		}
	}
}

static void open_domain(const struct job *job)
{
	(void)job;
	for (struct ibv_device **device = OBTAIN(ibv_get_device_list(NULL)); *device; device++) {
		struct ibv_context *context = OBTAIN(ibv_open_device(*device));

		if (find_active_port(context)) {
			route_to_self(context);
			pd = OBTAIN(ibv_alloc_pd(context));
			return;
		}
	}
	fail("looking for an active port", ENODEV);
}

static struct ibv_qp *open_qp(bool datagram)
{
	struct ibv_qp_init_attr init = {
		.send_cq = OBTAIN(ibv_create_cq(pd->context, DEPTH, NULL, NULL, 0)),
		.recv_cq = OBTAIN(ibv_create_cq(pd->context, DEPTH, NULL, NULL, 0)),
		.cap = { DEPTH, DEPTH, 1, 1, MESSAGE_BYTES },
		.qp_type = datagram ? IBV_QPT_UD : IBV_QPT_RC,
	};

	return OBTAIN(ibv_create_qp(pd, &init));
}

static void ready(struct ibv_qp *qp, const struct ibv_qp *peer)
{
	/* For INIT, RTR and RTS in turn. */
	static const int ud_masks[] = { IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN };
	static const int rc_masks[] = {
		IBV_QP_ACCESS_FLAGS | IBV_QP_PORT | IBV_QP_PKEY_INDEX,
		IBV_QP_MIN_RNR_TIMER | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_RQ_PSN | IBV_QP_DEST_QPN |
			IBV_QP_PATH_MTU | IBV_QP_AV,
		IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_SQ_PSN | IBV_QP_RNR_RETRY | IBV_QP_RETRY_CNT |
			IBV_QP_TIMEOUT,
	};
	const int *mask = qp->qp_type == IBV_QPT_UD ? ud_masks : rc_masks;
	struct ibv_qp_attr attr = {
		.port_num = route.port_num,
		.qkey = QKEY,
		.ah_attr = route,
		.path_mtu = port.active_mtu,
		.dest_qp_num = peer->qp_num,
		.min_rnr_timer = 12,
		.timeout = 19,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		SUCCEED(ibv_modify_qp(qp, &attr, IBV_QP_STATE | *mask++));
}

static void build_requests(struct link *link)
{
	const struct workload *workload = &link->workload;
	struct ibv_mr *mr =
		OBTAIN(ibv_reg_mr(pd, zeroed(MEMORY_BYTES), MEMORY_BYTES, IBV_ACCESS_LOCAL_WRITE));
	struct ibv_ah *ah = workload->datagram ? OBTAIN(ibv_create_ah(pd, &route)) : NULL;
	uintptr_t memory = (uintptr_t)mr->addr;

	link->receive.num_sge = 1;
	link->send_sge = (struct ibv_sge){ memory + WINDOW * SLOT_BYTES, MESSAGE_BYTES, mr->lkey };
	for (unsigned i = 0; i < workload->messages; i++) {
		bool last = i + 1 == workload->messages;

		link->receive_sges[i] =
			(struct ibv_sge){ memory + i * SLOT_BYTES, GRH_BYTES + MESSAGE_BYTES, mr->lkey };
		link->sends[i] = (struct ibv_send_wr){
			.next = workload->send == BY_CHAIN && !last ? &link->sends[i + 1] : NULL,
			.sg_list = &link->send_sge,
			.num_sge = 1,
			.opcode = IBV_WR_SEND,
			.send_flags = IBV_SEND_INLINE |
				      (workload->send != BY_INJECT || last ? IBV_SEND_SIGNALED : 0),
			.wr.ud = { ah, link->receiver->qp_num, QKEY },
		};
	}
}

static void *open_link(const struct job *job)
{
	struct link *link = zeroed(sizeof(*link));

	if (job->workload.shared_receives || job->workload.read != BY_READ || job->peers > 1)
		fail(job->label, EOPNOTSUPP);
	link->workload = job->workload;
	link->sender = open_qp(job->workload.datagram);
	link->receiver = open_qp(job->workload.datagram);
	ready(link->sender, link->receiver);
	ready(link->receiver, link->sender);
	build_requests(link);
	return link;
}

static void post(void *opaque)
{
	struct link *link = opaque;
	unsigned messages = link->workload.messages;
	struct ibv_recv_wr *bad_receive;
	struct ibv_send_wr *bad_send;

	for (unsigned i = 0; i < messages; i++) {
		link->receive.sg_list = &link->receive_sges[i];
		SUCCEED(ibv_post_recv(link->receiver, &link->receive, &bad_receive));
	}
	for (unsigned i = 0; i < (link->workload.send == BY_CHAIN ? 1 : messages); i++)
		SUCCEED(ibv_post_send(link->sender, &link->sends[i], &bad_send));
}

static unsigned poll_for(struct ibv_cq *cq, unsigned wanted)
{
	struct ibv_wc entries[WINDOW];
	unsigned count = MUST(ibv_poll_cq(cq, wanted, entries));

	/* A failure flushes everything behind it, so the last entry tells for all. */
	if (count && entries[count - 1].status)
		fail(ibv_wc_status_str(entries[count - 1].status), EIO);
	return count;
}

static unsigned reap(void *opaque)
{
	struct link *link = opaque;
	unsigned messages = link->workload.messages, polls = 0;

	if (!messages)
		return 1 + poll_for(link->receiver->recv_cq, 1);
	for (unsigned due = messages + (link->workload.send == BY_INJECT ? 1 : messages); due; polls++)
		due -= poll_for(link->sender->send_cq, messages) +
		       poll_for(link->receiver->recv_cq, messages);
	return polls;
}

const struct interface raw_verbs = { open_domain, open_link, post, reap };
