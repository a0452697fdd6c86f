/* Completion queues and their channels. */
#include "nic.h"

struct channel {
	struct ibv_comp_channel ibv;
	struct event_queue events;
	atomic_int users;
};

struct notification {
	struct event link;
	struct cq *cq;
};

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	if (enter(SIMNIC_ibv_create_comp_channel))
		return NULL;
	struct channel *channel = object_new(SIMNIC_COMP_CHANNEL, sizeof(*channel));

	if (!events_open(&channel->events)) {
		object_free(SIMNIC_COMP_CHANNEL, channel);
		return NULL;
	}
	channel->ibv.context = context;
	channel->ibv.fd = channel->events.fd;
	hold_context(context, 1);
	return &channel->ibv;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *ibv)
{
	struct channel *channel = (struct channel *)ibv;

	if (enter(SIMNIC_ibv_destroy_comp_channel))
		return errno;
	if (channel->users)
		return violation(EBUSY, "ibv_destroy_comp_channel: a CQ still uses it");
	events_close(&channel->events);
	hold_context(ibv->context, -1);
	object_free(SIMNIC_COMP_CHANNEL, channel);
	return 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *cq_context,
			     struct ibv_comp_channel *channel, int vector)
{
	if (enter(SIMNIC_ibv_create_cq))
		return NULL;
	if (size < 1 || size > profile.max.cqe || vector < 0 || vector >= context->num_comp_vectors)
		return fail_null(EINVAL);
	if (channel && channel->context != context)
		return fail_null(violation(EINVAL, "ibv_create_cq: a channel of another context"));

	struct cq *cq = object_new(SIMNIC_CQ, sizeof(*cq));

	/* Devices round the size up. This one does not, so that no slack hides an overrun. */
	cq->ibv = (struct ibv_cq){
		.context = context, .channel = channel, .cq_context = cq_context, .cqe = size
	};
	cq->ring = heap_alloc(size * sizeof(*cq->ring));
	if (channel)
		((struct channel *)channel)->users++;
	hold_context(context, 1);
	return &cq->ibv;
}

int ibv_destroy_cq(struct ibv_cq *ibv)
{
	struct cq *cq = (struct cq *)ibv;
	struct channel *channel = (struct channel *)ibv->channel;

	if (enter(SIMNIC_ibv_destroy_cq))
		return errno;
	if (cq->users)
		return violation(EBUSY, "ibv_destroy_cq: a QP still uses it");
	if (channel)
		events_discard(&channel->events, &cq->notifications);
	if (events_await_acks(&cq->notifications, __func__) ||
	    retire_async(ibv->context, &cq->async, __func__))
		return errno;
	if (channel)
		channel->users--;
	hold_context(ibv->context, -1);
	heap_free(cq->ring);
	object_free(SIMNIC_CQ, cq);
	return 0;
}

static struct cqe *entry_at(struct cq *cq, uint32_t position)
{
	uint32_t index = cq->head + position, size = cq->ibv.cqe;

	return &cq->ring[index < size ? index : index - size];
}

int ibv_resize_cq(struct ibv_cq *ibv, int size)
{
	struct cq *cq = (struct cq *)ibv;

	if (enter(SIMNIC_ibv_resize_cq))
		return errno;
	if (size < 1 || size > profile.max.cqe)
		return fail_code(EINVAL);
	if (profile.fragile_resize) {
		cq->broken = true;
		return violation(EOPNOTSUPP, "ibv_resize_cq: on a refusal, this driver unmaps the live CQ");
	}
	if (profile.no_resize)
		return fail_code(EOPNOTSUPP);

	spin_lock(&cq->lock);
	bool fits = cq->count <= (unsigned)size;

	if (fits) {
		struct cqe *ring = heap_alloc(size * sizeof(*ring));

		for (uint32_t i = 0; i < cq->count; i++)
			ring[i] = *entry_at(cq, i);
		heap_free(cq->ring);
		cq->ring = ring;
		cq->head = 0;
		ibv->cqe = size;
	}
	spin_unlock(&cq->lock);
	return fits ? 0 : fail_code(EINVAL);
}

void cqe_init(struct cqe *cqe, struct qp *qp, uint64_t wr_id, enum ibv_wc_status status,
	      bool is_receive)
{
	memset(&cqe->wc, JUNK, sizeof(cqe->wc));
	cqe->wc.wr_id = wr_id;
	cqe->wc.status = status;
	cqe->wc.qp_num = qp->ibv.qp_num;
	cqe->wc.vendor_err = status ? 0x80 + status : 0;
	/* The most misleading junk: the other direction, and every flag. */
	cqe->wc.opcode = is_receive ? IBV_WC_SEND : IBV_WC_RECV_RDMA_WITH_IMM;
	cqe->wc.wc_flags = status ? ~0u : 0;
	cqe->qp = qp;
	cqe->send_end = 0;
	cqe->is_receive = is_receive;
}

static void notify(struct cq *cq)
{
	struct notification *notification = heap_alloc(sizeof(*notification));

	*notification = (struct notification){ .link.source = &cq->notifications, .cq = cq };
	cq->arming = UNARMED;
	events_push(&((struct channel *)cq->ibv.channel)->events, &notification->link);
}

void cq_fail(struct cq *cq)
{
	if (!atomic_exchange(&cq->broken, true))
		raise_async(cq->ibv.context, (struct ibv_async_event){ .element.cq = &cq->ibv,
								       .event_type = IBV_EVENT_CQ_ERR });
}

static void overrun(struct cq *cq)
{
	if (!cq->broken)
		violation(EOVERFLOW, "a CQ of %d entries overran", cq->ibv.cqe);
	cq_fail(cq);
}

void cq_push(const struct cqe *cqe, bool solicited)
{
	struct cq *cq = (struct cq *)(cqe->is_receive ? cqe->qp->ibv.recv_cq : cqe->qp->ibv.send_cq);
	struct tally *mine = tally();

	if (unlikely(peek(completions_lost) || peek(cq->broken)))
		return;
	bump(mine->counters[cqe->is_receive ? RECV_COMPLETIONS : SEND_COMPLETIONS]);
	spin_lock(&cq->lock);
	if (unlikely(cq->count == (unsigned)cq->ibv.cqe)) {
		overrun(cq);
	} else {
		*entry_at(cq, cq->count) = *cqe;
		bump(cq->count);
	}
	if (unlikely(cq->arming) && (cq->arming == ARMED || solicited || cqe->wc.status))
		notify(cq);
	spin_unlock(&cq->lock);
}

/* As in mlx5, work queue slots come free when their completion leaves the CQ. */
static inline void free_slots(const struct cqe *cqe)
{
	struct qp *qp = cqe->qp;

	if (!cqe->is_receive)
		publish(qp->sends_freed, cqe->send_end);
	else if (qp->ibv.srq)
		((struct srq *)qp->ibv.srq)->queue.polled++;
	else
		bump(qp->receives.polled);
}

int cq_poll(struct ibv_cq *ibv, int wanted, struct ibv_wc *wc)
{
	struct cq *cq = (struct cq *)ibv;
	int error = enter_fast(SIMNIC_ibv_poll_cq), taken = 0;

	if (unlikely(error || peek(cq->broken)))
		return error ? -error : -EOVERFLOW;
	if (!peek(cq->count))
		return 0;

	spin_lock(&cq->lock);
	uint32_t count = cq->count;

	for (; taken < wanted && (uint32_t)taken < count; taken++) {
		const struct cqe *cqe = entry_at(cq, taken);

		wc[taken] = cqe->wc;
		free_slots(cqe);
	}
	/* An emptied ring starts over, so that its size does not decide how much cache it takes. */
	cq->head = (uint32_t)taken == count ? 0 : entry_at(cq, taken) - cq->ring;
	publish(cq->count, count - taken);
	spin_unlock(&cq->lock);
	return taken;
}

void cq_drop_entries(struct ibv_cq *ibv, struct qp *qp)
{
	struct cq *cq = (struct cq *)ibv;
	uint32_t kept = 0;

	spin_lock(&cq->lock);
	for (uint32_t i = 0; i < cq->count; i++) {
		const struct cqe *cqe = entry_at(cq, i);

		if (cqe->qp == qp)
			free_slots(cqe);
		else
			*entry_at(cq, kept++) = *cqe;
	}
	cq->count = kept;
	spin_unlock(&cq->lock);
}

/* Entries already in the CQ raise no event: only the next one does. */
int cq_arm(struct ibv_cq *ibv, int solicited_only)
{
	struct cq *cq = (struct cq *)ibv;
	int error = enter_fast(SIMNIC_ibv_req_notify_cq);

	if (error || !ibv->channel)
		return error;
	spin_lock(&cq->lock);
	if (cq->arming != ARMED)
		cq->arming = solicited_only ? ARMED_SOLICITED : ARMED;
	spin_unlock(&cq->lock);
	return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	if (enter(SIMNIC_ibv_get_cq_event))
		return -1;
	struct notification *notification = (void *)events_pop(&((struct channel *)channel)->events);

	if (!notification)
		return -1;
	*cq = &notification->cq->ibv;
	*cq_context = (*cq)->cq_context;
	heap_free(notification);
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
	events_acknowledge(&((struct cq *)cq)->notifications, count);
}
