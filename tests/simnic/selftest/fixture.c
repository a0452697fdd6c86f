/* Two ends on raw verbs, and short ways to post to them and read their completions. */
#include <rdma/rdma_cma.h>

#include "selftest.h"

struct ibv_pd *pd;
struct end a, b;

static void open_domain(void)
{
	struct ibv_context **contexts = rdma_get_devices(NULL);

	REQUIRE(contexts && (pd = ibv_alloc_pd(contexts[0])));
	rdma_free_devices(contexts);
}

void open_end(struct end *end, enum ibv_qp_type type, struct ibv_srq *srq)
{
	if (!pd)
		open_domain();
	REQUIRE(end->channel = ibv_create_comp_channel(pd->context));
	REQUIRE(end->cq = ibv_create_cq(pd->context, 2 * DEPTH, end, end->channel, 0));
	REQUIRE(end->mr = ibv_reg_mr(pd, end->memory, sizeof(end->memory), ALL_ACCESS));

	struct ibv_qp_init_attr init = {
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.srq = srq,
		.cap = { DEPTH, DEPTH, 1, 1, 16 },
		.qp_type = type,
	};
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY, .qp_access_flags = ALL_ACCESS
	};

	REQUIRE(end->qp = ibv_create_qp(pd, &init));
	REQUIRE(!ibv_modify_qp(end->qp, &attr,
			       IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX |
				       (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)));
}

void close_end(struct end *end)
{
	REQUIRE(!ibv_destroy_qp(end->qp) && !ibv_destroy_cq(end->cq));
	REQUIRE(!ibv_destroy_comp_channel(end->channel) && !ibv_dereg_mr(end->mr));
}

void set_state(struct end *end, enum ibv_qp_state state)
{
	REQUIRE(!ibv_modify_qp(end->qp, &(struct ibv_qp_attr){ .qp_state = state },
			       IBV_QP_STATE | (state == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0)));
}

struct ibv_ah_attr route_to_self(int gid_index)
{
	struct ibv_port_attr port;
	struct ibv_ah_attr attr = { .port_num = 1, .grh = { .sgid_index = gid_index, .hop_limit = 9 } };

	REQUIRE(!ibv_query_port(pd->context, 1, &port));
	REQUIRE(!ibv_query_gid(pd->context, 1, gid_index, &attr.grh.dgid));
	attr.dlid = port.lid;
	attr.is_global = port.flags & IBV_QPF_GRH_REQUIRED;
	return attr;
}

static void aim(struct end *end, const struct end *peer)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer->qp->qp_num,
		.ah_attr = route_to_self(0),
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.rnr_retry = 7,
	};

	REQUIRE(!ibv_modify_qp(end->qp, &attr,
			       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				       IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	REQUIRE(!ibv_modify_qp(end->qp, &attr,
			       IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				       IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

void connect_ends(struct end *first, struct end *second)
{
	aim(first, second);
	aim(second, first);
}

void rc_pair(void)
{
	open_end(&a, IBV_QPT_RC, NULL);
	open_end(&b, IBV_QPT_RC, NULL);
	connect_ends(&a, &b);
}

void ud_pair(void)
{
	for (int i = 0; i < 2; i++) {
		open_end(i ? &b : &a, IBV_QPT_UD, NULL);
		set_state(i ? &b : &a, IBV_QPS_RTR);
		set_state(i ? &b : &a, IBV_QPS_RTS);
	}
}

int post_receive(struct end *end, uint64_t id, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)end->memory, length, end->mr->lkey };
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = &sge, .num_sge = 1 }, *bad;

	return end->qp->srq ? ibv_post_srq_recv(end->qp->srq, &wr, &bad) :
			      ibv_post_recv(end->qp, &wr, &bad);
}

int post(struct end *end, uint32_t length, struct ibv_send_wr wr)
{
	struct ibv_sge sge = { (uintptr_t)end->memory, length, end->mr->lkey };
	struct ibv_send_wr *bad;

	wr.sg_list = &sge;
	wr.num_sge = 1;
	return ibv_post_send(end->qp, &wr, &bad);
}

int post_message(struct end *end, uint64_t id, uint32_t length, unsigned flags)
{
	return post(end, length,
		    (struct ibv_send_wr){ .wr_id = id, .opcode = IBV_WR_SEND, .send_flags = flags });
}

struct ibv_wc expect(struct end *end, uint64_t id, enum ibv_wc_status status)
{
	struct ibv_wc wc;

	REQUIRE(ibv_poll_cq(end->cq, 1, &wc) == 1);
	REQUIRE(wc.wr_id == id && wc.status == status && wc.qp_num == end->qp->qp_num);
	return wc;
}

bool is_idle(struct end *end)
{
	struct ibv_wc wc;

	return ibv_poll_cq(end->cq, 1, &wc) == 0;
}

bool is_readable(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) == 1;
}

void expect_async(enum ibv_event_type type)
{
	struct ibv_async_event event;

	REQUIRE(is_readable(pd->context->async_fd) && !ibv_get_async_event(pd->context, &event));
	REQUIRE(event.event_type == type);
	ibv_ack_async_event(&event);
}
