/* Each driver's habits, and the faults that a test can ask for. */
#include <fcntl.h>
#include <unistd.h>

#include "selftest.h"

static struct ibv_srq *shared_pair(void)
{
	open_end(&a, IBV_QPT_RC, NULL);
	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { DEPTH, 1, 0 } });

	REQUIRE(srq);
	open_end(&b, IBV_QPT_RC, srq);
	connect_ends(&a, &b);
	REQUIRE(!post_receive(&b, 1, 8));
	return srq;
}

static struct ibv_qp *create_qp(enum ibv_qp_type type, uint32_t inline_data)
{
	return ibv_create_qp(pd, &(struct ibv_qp_init_attr){
		.send_cq = a.cq, .recv_cq = a.cq, .cap = { 1, 1, 1, 1, inline_data }, .qp_type = type });
}

CASE(bnxt_re_refuses_inline_data_without_an_errno, "bnxt_re", 0)
{
	open_end(&a, IBV_QPT_RC, NULL);
	errno = EDOM;
	REQUIRE(!create_qp(IBV_QPT_RC, 97) && errno == EDOM && create_qp(IBV_QPT_RC, 96));
}

CASE(bnxt_re_loses_a_cq_that_it_cannot_resize, "bnxt_re", 1)
{
	open_end(&a, IBV_QPT_RC, NULL);
	REQUIRE(ibv_resize_cq(a.cq, 64) && !is_idle(&a));
}

CASE(qedr_has_no_datagrams_and_keeps_its_cq, "qedr", 0)
{
	open_end(&a, IBV_QPT_RC, NULL);
	REQUIRE(!create_qp(IBV_QPT_UD, 0) && ibv_resize_cq(a.cq, 64) == EOPNOTSUPP && is_idle(&a));
}

CASE(delivered_sends_come_back_flushed, "flush-unsignalled", 0)
{
	rc_pair();
	for (int id = 1; id <= 3; id++)
		REQUIRE(!post_receive(&b, id, 8) && !post_message(&a, id, 8, id == 2 ? IBV_SEND_SIGNALED : 0));
	set_state(&a, IBV_QPS_ERR);
	expect(&a, 2, IBV_WC_SUCCESS);
	expect(&a, 3, IBV_WC_WR_FLUSH_ERR);
	REQUIRE(is_idle(&a));
}

CASE(late_posts_wait_for_another_flush, "lazy-flush", 0)
{
	rc_pair();
	set_state(&a, IBV_QPS_ERR);
	REQUIRE(!post_receive(&a, 1, 8) && !post_message(&a, 2, 8, 0) && is_idle(&a));
	set_state(&a, IBV_QPS_ERR);
	expect(&a, 1, IBV_WC_WR_FLUSH_ERR);
	expect(&a, 2, IBV_WC_WR_FLUSH_ERR);
}

CASE(late_posts_are_refused, "refuse-late-posts", 0)
{
	rc_pair();
	set_state(&a, IBV_QPS_ERR);
	REQUIRE(post_receive(&a, 1, 8) == -EINVAL && post_message(&a, 2, 8, 0) == -EINVAL && is_idle(&a));
}

CASE(only_a_fence_makes_a_send_wait_for_a_read, "", 0)
{
	rc_pair();
	for (int fence = 0; fence < 2; fence++) {
		a.memory[0] = 'o';
		b.memory[64] = 'n';
		nic->hold_delivery(true);
		REQUIRE(!post(&a, 1, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_READ,
							   .wr.rdma = { (uintptr_t)&b.memory[64], b.mr->rkey } }));
		REQUIRE(!post_receive(&b, 1, 1) && !post_message(&a, 2, 1, fence ? IBV_SEND_FENCE : 0));
		nic->hold_delivery(false);
		REQUIRE(b.memory[0] == (fence ? 'n' : 'o'));
	}
}

CASE(a_slow_last_wqe_follows_the_flush, "", 0)
{
	shared_pair();
	nic->slow_last_wqe(true);
	set_state(&b, IBV_QPS_ERR);
	REQUIRE(poll(&(struct pollfd){ .fd = pd->context->async_fd, .events = POLLIN }, 1, 10000) == 1);
	expect_async(IBV_EVENT_QP_LAST_WQE_REACHED);
	expect(&b, 1, IBV_WC_WR_FLUSH_ERR);
}

CASE(a_failed_srq_completes_nothing, "", 0)
{
	shared_pair();
	nic->fail_srqs();
	expect_async(IBV_EVENT_SRQ_ERR);
	expect_async(IBV_EVENT_QP_FATAL);
	REQUIRE(!is_readable(pd->context->async_fd) && is_idle(&b));
}

CASE(a_device_that_vanishes_flushes_nothing, "", 0)
{
	rc_pair();
	REQUIRE(!post_receive(&a, 1, 8));
	nic->device_vanishes();
	expect_async(IBV_EVENT_DEVICE_FATAL);
	REQUIRE(is_idle(&a));
}

CASE(gids_change_and_break, "", 0)
{
	union ibv_gid gid, moved;

	open_end(&a, IBV_QPT_RC, NULL);
	REQUIRE(!ibv_query_gid(pd->context, 1, 1, &gid));
	nic->set_gid(1, 5, &gid);
	expect_async(IBV_EVENT_GID_CHANGE);
	nic->break_gid(1, 1);
	REQUIRE(!ibv_query_gid(pd->context, 1, 5, &moved) && !memcmp(&gid, &moved, sizeof(gid)));
	REQUIRE(ibv_query_gid(pd->context, 1, 1, &gid));
}

CASE(only_the_device_that_is_asked_for_is_opened, "two-devices", 0)
{
	int count;
	struct ibv_device **list = ibv_get_device_list(&count);

	REQUIRE(count == 2 && ibv_open_device(list[1]) && !nic->opens(0) && nic->opens(1) == 1);
}

static void send_from(const struct simnic_memory *memory, const struct ibv_mr *mr)
{
	struct ibv_sge sge = { (uintptr_t)memory->address, 3, mr ? mr->lkey : 0 };
	struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND }, *bad;

	memcpy(memory->view, "gpu", 3);
	REQUIRE(mr && !post_receive(&b, 1, 8) && !ibv_post_send(a.qp, &wr, &bad));
	REQUIRE(!memcmp(b.memory, "gpu", 3));
}

CASE(device_memory_is_reached_through_its_dmabuf, "dmabuf", 0)
{
	struct simnic_memory memory = nic->device_alloc(4096);

	rc_pair();
	REQUIRE(!ibv_reg_mr(pd, memory.address, 4096, 0) && errno == EFAULT);
	REQUIRE(!ibv_reg_dmabuf_mr(pd, 0, 4096, 0, -1, 0) && errno == EBADF);
	send_from(&memory, ibv_reg_dmabuf_mr(pd, 0, 4096, (uintptr_t)memory.address, memory.fd, 0));
}

CASE(device_memory_is_reached_through_a_peer_memory_module, "peer-memory", 0)
{
	struct simnic_memory memory = nic->device_alloc(4096);

	rc_pair();
	REQUIRE(!access("/sys/module/nvidia_peermem/version", F_OK));
	send_from(&memory, ibv_reg_mr(pd, memory.address, 4096, 0));
}
