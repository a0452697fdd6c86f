/* The rules of work queues, CQs and SRQs, and the controls. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>

#include "selftest.h"

CASE(unsignalled_slots_stay_taken_until_a_later_completion_is_polled, "", 1)
{
	rc_pair();
	for (int i = 1; i <= DEPTH; i++)
		REQUIRE(!post_receive(&b, i, 8) &&
			!post_message(&a, i, 8, i == DEPTH ? IBV_SEND_SIGNALED : 0));
	REQUIRE(post_message(&a, 9, 8, 0) == ENOMEM);
	expect(&a, DEPTH, IBV_WC_SUCCESS);
	for (int i = 1; i <= DEPTH; i++)
		REQUIRE(!post_message(&a, i, 8, 0));
	REQUIRE(nic->send_completions() == 1 && nic->recv_completions() == DEPTH);
	REQUIRE(nic->calls(SIMNIC_ibv_post_send) == 2 * DEPTH + 1);
}

CASE(a_qp_in_error_flushes_old_and_new_requests_with_junk, "", 0)
{
	rc_pair();
	REQUIRE(!post_receive(&a, 1, 8) && !post_message(&a, 2, 8, 0));
	set_state(&a, IBV_QPS_ERR);
	REQUIRE(!(expect(&a, 1, IBV_WC_WR_FLUSH_ERR).opcode & IBV_WC_RECV));
	REQUIRE(expect(&a, 2, IBV_WC_WR_FLUSH_ERR).byte_len > 8);
	REQUIRE(!post_receive(&a, 3, 8) && !post_message(&a, 4, 8, 0));
	expect(&a, 3, IBV_WC_WR_FLUSH_ERR);
	expect(&a, 4, IBV_WC_WR_FLUSH_ERR);
}

CASE(transitions_masks_and_limits_are_checked, "no-inline", 4)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS };

	open_end(&a, IBV_QPT_RC, NULL);
	REQUIRE(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE) == EINVAL);
	attr.qp_state = IBV_QPS_RTR;
	REQUIRE(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE) == EINVAL);
	REQUIRE(post_message(&a, 1, 8, 0) == EINVAL);
	open_end(&b, IBV_QPT_RC, NULL);
	connect_ends(&a, &b);
	REQUIRE(post_message(&a, 1, 8, IBV_SEND_INLINE) == EINVAL);
}

CASE(a_cq_keeps_entries_when_resized_and_dies_of_an_overrun, "", 1)
{
	struct ibv_wc wc;

	rc_pair();
	set_state(&a, IBV_QPS_ERR);
	REQUIRE(!post_receive(&a, 1, 8) && !post_receive(&a, 2, 8));
	REQUIRE(ibv_resize_cq(a.cq, 1) == EINVAL && !ibv_resize_cq(a.cq, 2));
	expect(&a, 1, IBV_WC_WR_FLUSH_ERR);
	REQUIRE(!post_receive(&a, 3, 8) && !post_receive(&a, 4, 8));
	REQUIRE(ibv_poll_cq(a.cq, 1, &wc) < 0);
	expect_async(IBV_EVENT_CQ_ERR);
}

CASE(destroying_a_qp_drops_its_completions_and_fails_its_peer, "", 0)
{
	rc_pair();
	REQUIRE(!post_receive(&b, 1, 8) && !post_message(&a, 2, 8, 0) && !post_message(&a, 3, 8, 0));
	REQUIRE(!ibv_destroy_qp(b.qp) && is_idle(&b));
	expect(&a, 3, IBV_WC_RETRY_EXC_ERR);
}

CASE(arming_is_one_shot_and_events_need_acknowledging, "", 1)
{
	struct ibv_cq *cq;
	void *context;

	rc_pair();
	set_state(&a, IBV_QPS_ERR);
	REQUIRE(!fcntl(a.channel->fd, F_SETFL, O_NONBLOCK));
	REQUIRE(!post_receive(&a, 1, 8) && !ibv_req_notify_cq(a.cq, 0) && !is_readable(a.channel->fd));
	REQUIRE(!post_receive(&a, 2, 8) && !post_receive(&a, 3, 8) && is_readable(a.channel->fd));
	REQUIRE(!ibv_get_cq_event(a.channel, &cq, &context) && cq == a.cq && context == &a);
	REQUIRE(ibv_get_cq_event(a.channel, &cq, &context) == -1 && errno == EAGAIN);
	REQUIRE(!is_readable(a.channel->fd) && !ibv_destroy_qp(a.qp));
	REQUIRE(ibv_destroy_cq(a.cq) == EBUSY);
	ibv_ack_cq_events(a.cq, 1);
	REQUIRE(!ibv_destroy_cq(a.cq));
}

CASE(an_srq_wakes_senders_and_outlives_a_failed_qp, "", 0)
{
	struct ibv_srq_init_attr init = { .attr = { DEPTH, 1, 0 } };

	open_end(&a, IBV_QPT_RC, NULL);
	open_end(&b, IBV_QPT_RC, ibv_create_srq(pd, &init));
	connect_ends(&a, &b);
	REQUIRE(!post_message(&a, 1, 8, 0) && !post_receive(&b, 2, 8) && !post_receive(&b, 3, 8));
	expect(&b, 2, IBV_WC_SUCCESS);
	set_state(&b, IBV_QPS_ERR);
	expect_async(IBV_EVENT_QP_LAST_WQE_REACHED);
	REQUIRE(is_idle(&b));
}

CASE(objects_are_counted_and_a_busy_one_stays, "", 2)
{
	rc_pair();
	REQUIRE(nic->live(SIMNIC_QP) == 2 && nic->live(SIMNIC_ANY_OBJECT) == 9);
	REQUIRE(ibv_destroy_cq(a.cq) == EBUSY && ibv_dealloc_pd(pd) == EBUSY);
	close_end(&a);
	close_end(&b);
	REQUIRE(!ibv_dealloc_pd(pd) && nic->live(SIMNIC_ANY_OBJECT) == 0);
}

CASE(the_nth_call_fails_once, "", 0)
{
	rc_pair();
	nic->fail_nth(SIMNIC_ANY_CALL, 2, ENOSPC);
	REQUIRE(!post_receive(&a, 1, 8) && is_idle(&a) && !nic->failed_call());
	REQUIRE(post_message(&a, 1, 8, 0) == ENOSPC && !strcmp(nic->failed_call(), "ibv_post_send"));
	REQUIRE(!post_message(&a, 1, 8, 0));
}

CASE(qp_numbers_are_reused_only_on_request, "", 0)
{
	open_end(&a, IBV_QPT_RC, NULL);
	for (int reuse = 0; reuse < 2; reuse++) {
		uint32_t old = a.qp->qp_num;

		nic->reuse_qp_numbers(reuse);
		close_end(&a);
		open_end(&a, IBV_QPT_RC, NULL);
		REQUIRE((a.qp->qp_num == old) == reuse);
	}
}

CASE(a_port_going_down_and_a_dying_device_end_what_waits, "", 0)
{
	rc_pair();
	REQUIRE(!post_message(&a, 1, 8, 0));
	nic->set_port(1, false);
	expect_async(IBV_EVENT_PORT_ERR);
	expect(&a, 1, IBV_WC_RETRY_EXC_ERR);
	nic->set_port(1, true);
	expect_async(IBV_EVENT_PORT_ACTIVE);

	REQUIRE(!post_receive(&b, 2, 8));
	nic->device_fatal();
	expect_async(IBV_EVENT_DEVICE_FATAL);
	expect(&b, 2, IBV_WC_WR_FLUSH_ERR);
	REQUIRE(!ibv_alloc_pd(pd->context) && errno == EIO);
	close_end(&a);
}

static void *exchange(void *argument)
{
	struct end *end = argument;
	struct ibv_wc wc;

	for (uint64_t i = 0; i < 20000; i++) {
		REQUIRE(!post_message(end, i, 0, IBV_SEND_SIGNALED) && !post_receive(end, i, 0));
		for (int seen = 0; seen < 2; seen++) {
			while (!ibv_poll_cq(end->cq, 1, &wc))
				sched_yield();
			REQUIRE(wc.status == IBV_WC_SUCCESS && wc.wr_id == i);
		}
	}
	return NULL;
}

CASE(two_threads_that_wait_on_each_other_lose_nothing, "", 0)
{
	pthread_t thread;

	rc_pair();
	REQUIRE(!pthread_create(&thread, NULL, exchange, &b));
	exchange(&a);
	REQUIRE(!pthread_join(thread, NULL) && nic->recv_completions() == 40000);
}
