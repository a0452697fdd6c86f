/* Failures of the device and of its objects, on a test's request. */
#include <stdlib.h>
#include <unistd.h>

#include "cm.h"

#define LAST_WQE_DELAY_US 20000

atomic_bool completions_lost, last_wqe_is_slow;

void kill_device(void)
{
	if (atomic_exchange(&device_dead, true))
		return;
	/* Sends that wait for a receive must flush, not time out on a peer that failed first. */
	bool was_held = atomic_exchange(&delivery_held, true);

	qp_for_each(qp_force_error);
	delivery_held = was_held;
	raise_everywhere(NULL, IBV_EVENT_DEVICE_FATAL);
	cm_remove_device();
}

void remove_device(void)
{
	completions_lost = true;
	kill_device();
}

/* Moves a QP to error, with the event that says so, if `prepare` picks it. */
static void fail_if(uint32_t qp_num, bool (*prepare)(struct qp *qp))
{
	struct qp *qp = qp_lock_receives(qp_num);

	if (!qp)
		return;
	if (!prepare || prepare(qp)) {
		qp_raise(qp, IBV_EVENT_QP_FATAL);
		qp_enter_error(qp);
	}
	spin_unlock(&qp->slot->receive_lock);
}

static void for_each_held(void (*visit)(uint32_t qp_num))
{
	bool was_held = atomic_exchange(&delivery_held, true);

	qp_for_each(visit);
	delivery_held = was_held;
	qp_for_each(resume_sends);
}

static void fail_qp(uint32_t qp_num)
{
	fail_if(qp_num, NULL);
}

void fail_qps(void)
{
	for_each_held(fail_qp);
}

static bool has_srq(struct qp *qp)
{
	return qp->ibv.srq;
}

static void fail_qp_on_srq(uint32_t qp_num)
{
	fail_if(qp_num, has_srq);
}

void fail_srqs(void)
{
	srq_fail_all();
	for_each_held(fail_qp_on_srq);
}

static bool fail_its_cqs(struct qp *qp)
{
	cq_fail((struct cq *)qp->ibv.send_cq);
	cq_fail((struct cq *)qp->ibv.recv_cq);
	return true;
}

static void fail_qp_and_cqs(uint32_t qp_num)
{
	fail_if(qp_num, fail_its_cqs);
}

void fail_cqs(void)
{
	for_each_held(fail_qp_and_cqs);
}

static void reach_last_wqe(struct qp *qp)
{
	if (!profile.no_last_wqe && !completions_lost)
		qp_raise(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
}

static void *finish_draining(void *number)
{
	usleep(LAST_WQE_DELAY_US);
	struct qp *qp = qp_lock_receives((uintptr_t)number);
	struct cqe cqe;

	if (!qp)
		return NULL;
	if (qp->holds_shared_receive) {
		qp->holds_shared_receive = false;
		cqe_init(&cqe, qp, qp->held_wr_id, IBV_WC_WR_FLUSH_ERR, true);
		cq_push(&cqe, false);
	}
	reach_last_wqe(qp);
	spin_unlock(&qp->slot->receive_lock);
	return NULL;
}

void qp_leave_srq(struct qp *qp)
{
	struct srq *srq = (struct srq *)qp->ibv.srq;
	pthread_t thread;

	if (srq->failed)
		return;
	if (!last_wqe_is_slow) {
		reach_last_wqe(qp);
		return;
	}
	qp->holds_shared_receive = srq_take(srq, &qp->held_wr_id);
	if (pthread_create(&thread, NULL, finish_draining, (void *)(uintptr_t)qp->ibv.qp_num))
		abort();
	pthread_detach(thread);
}
