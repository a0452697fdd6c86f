/* Creating, adjusting and destroying shared receive queues. */
#include "nic.h"

static pthread_mutex_t srqs_lock = PTHREAD_MUTEX_INITIALIZER;
static struct srq *srqs;

void srq_fail_all(void)
{
	pthread_mutex_lock(&srqs_lock);
	for (struct srq *srq = srqs; srq; srq = srq->next)
		if (!atomic_exchange(&srq->failed, true))
			raise_async(srq->ibv.context, (struct ibv_async_event){ .element.srq = &srq->ibv,
										.event_type = IBV_EVENT_SRQ_ERR });
	pthread_mutex_unlock(&srqs_lock);
}

static void unlist(struct srq *srq)
{
	struct srq **link = &srqs;

	pthread_mutex_lock(&srqs_lock);
	while (*link && *link != srq)
		link = &(*link)->next;
	if (*link)
		*link = srq->next;
	pthread_mutex_unlock(&srqs_lock);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	if (enter(SIMNIC_ibv_create_srq))
		return NULL;
	if (profile.no_srq)
		return fail_null(EOPNOTSUPP);
	if (!init->attr.max_wr || init->attr.max_wr > profile.max.wr || init->attr.max_sge > profile.max.sge)
		return fail_null(EINVAL);

	struct srq *srq = object_new(SIMNIC_SRQ, sizeof(*srq));

	srq->ibv = (struct ibv_srq){ .context = pd->context, .srq_context = init->srq_context, .pd = pd };
	receive_queue_init(&srq->queue, init->attr.max_wr, init->attr.max_sge);
	hold_pd(pd, 1);
	pthread_mutex_lock(&srqs_lock);
	srq->next = srqs;
	srqs = srq;
	pthread_mutex_unlock(&srqs_lock);
	return &srq->ibv;
}

/* Like mlx5, the device can arm an SRQ's limit but not resize it. */
int ibv_modify_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr, int mask)
{
	struct srq *srq = (struct srq *)ibv;

	if (mask != IBV_SRQ_LIMIT || attr->srq_limit >= srq->queue.depth)
		return fail_code(EINVAL);
	spin_lock(&srq->lock);
	srq->limit = attr->srq_limit;
	spin_unlock(&srq->lock);
	return 0;
}

int ibv_query_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr)
{
	struct srq *srq = (struct srq *)ibv;

	spin_lock(&srq->lock);
	*attr = (struct ibv_srq_attr){ srq->queue.depth, srq->queue.max_sge, srq->limit };
	spin_unlock(&srq->lock);
	return 0;
}

int ibv_destroy_srq(struct ibv_srq *ibv)
{
	struct srq *srq = (struct srq *)ibv;

	if (enter(SIMNIC_ibv_destroy_srq))
		return errno;
	if (srq->users)
		return violation(EBUSY, "ibv_destroy_srq: a QP still uses it");
	unlist(srq);
	if (retire_async(ibv->context, &srq->async, __func__))
		return errno;
	note_waiters(&srq->waiters);
	wake_noted();
	hold_pd(ibv->pd, -1);
	heap_free(srq->queue.ring);
	object_free(SIMNIC_SRQ, srq);
	return 0;
}
