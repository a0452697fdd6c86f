/* The life of an rdma_cm id: creation, options, a change of channel, destruction. */
#include "cm.h"

#define DEFAULT_ACK_TIMEOUT 19

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
struct cm_list cm_ids;

void cm_lock(void)
{
	pthread_mutex_lock(&lock);
}

struct cm_id *cm_enter(struct rdma_cm_id *id, enum simnic_call kind)
{
	if (enter(kind))
		return NULL;
	cm_lock();
	return (struct cm_id *)id;
}

int cm_leave(int error)
{
	pthread_mutex_unlock(&lock);
	return error ? fail_negative(error) : 0;
}

static void forget_last_event(struct rdma_cm_id *id)
{
	if (id->event)
		rdma_ack_cm_event(id->event);
	id->event = NULL;
}

int cm_leave_awaiting(struct cm_id *id, int error)
{
	/* Once unlocked, an id with a channel may be destroyed by the thread that reads it. */
	if (error || !id->synchronous)
		return cm_leave(error);
	cm_leave(0);
	forget_last_event(&id->rdma);
	if (rdma_get_cm_event(id->rdma.channel, &id->rdma.event))
		return -1;

	const struct rdma_cm_event *event = id->rdma.event;

	if (!event->status)
		return 0;
	return fail_negative(event->event == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED : -event->status);
}

static void hold_channel(struct rdma_event_channel *channel, int change)
{
	((struct cm_channel *)channel)->users += change;
}

struct cm_id *cm_new_id(struct rdma_event_channel *channel, void *context, enum rdma_port_space ps)
{
	static uint32_t psn;
	struct cm_id *id = object_new(SIMNIC_CM_ID, sizeof(*id));

	id->rdma.channel = channel;
	id->rdma.context = context;
	id->rdma.ps = ps;
	id->rdma.qp_type = ps == RDMA_PS_UDP || ps == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC;
	id->ack_timeout = DEFAULT_ACK_TIMEOUT;
	id->pkey = DEFAULT_PKEY;
	id->psn = psn = (psn + 0x9e3779) & 0xffffff;
	hold_channel(channel, 1);
	LIST_INSERT_HEAD(&cm_ids, id, all);
	return id;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **result, void *context,
		   enum rdma_port_space ps)
{
	bool synchronous = !channel;

	if (enter(SIMNIC_rdma_create_id) || !any_device())
		return -1;
	if (synchronous && !(channel = rdma_create_event_channel()))
		return -1;
	cm_lock();
	struct cm_id *id = cm_new_id(channel, context, ps);

	id->synchronous = synchronous;
	*result = &id->rdma;
	return cm_leave(0);
}

static void free_id(struct cm_id *id)
{
	hold_channel(id->rdma.channel, -1);
	if (id->synchronous)
		rdma_destroy_event_channel(id->rdma.channel);
	object_free(SIMNIC_CM_ID, id);
}

/* After this no event can be raised on the id. Requests that nobody has read die with it. */
static void withdraw(struct cm_id *id)
{
	cm_abandon(id);
	cm_forget_stream(id);
	cm_release_port(id);
	cm_leave_all(id);
	LIST_REMOVE(id, all);
	for (struct event *link = events_withdraw(cm_queue(id), &id->events), *next; link; link = next) {
		const struct rdma_cm_event *event = &((struct cm_event *)link)->rdma;

		if (event->listen_id) {
			withdraw((struct cm_id *)event->id);
			free_id((struct cm_id *)event->id);
		}
		next = link->next;
		heap_free(link);
	}
}

int rdma_destroy_id(struct rdma_cm_id *rdma)
{
	struct cm_id *id = (struct cm_id *)rdma;

	cm_lock();
	withdraw(id);
	cm_leave(0);
	forget_last_event(rdma);
	if (events_await_acks(&id->events, __func__))
		return -1;
	free_id(id);
	return 0;
}

void rdma_destroy_ep(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	rdma_destroy_id(id);
}

static void move_to(struct cm_id *id, struct rdma_event_channel *channel)
{
	struct event *link = events_withdraw(cm_queue(id), &id->events);

	hold_channel(id->rdma.channel, -1);
	hold_channel(channel, 1);
	id->rdma.channel = channel;
	for (struct event *next; link; link = next) {
		const struct rdma_cm_event *event = &((struct cm_event *)link)->rdma;

		if (event->listen_id)
			move_to((struct cm_id *)event->id, channel);
		next = link->next;
		events_push(cm_queue(id), link);
	}
}

int rdma_migrate_id(struct rdma_cm_id *rdma, struct rdma_event_channel *channel)
{
	struct cm_id *id = (struct cm_id *)rdma;
	struct rdma_event_channel *private_channel = id->synchronous ? rdma->channel : NULL;
	bool synchronous = !channel;

	if (enter(SIMNIC_rdma_migrate_id))
		return -1;
	if (synchronous && id->synchronous)
		return fail_negative(EINVAL);
	forget_last_event(rdma);
	if (events_await_acks(&id->events, __func__) ||
	    (synchronous && !(channel = rdma_create_event_channel())))
		return -1;
	cm_lock();
	move_to(id, channel);
	id->synchronous = synchronous;
	if (private_channel)
		rdma_destroy_event_channel(private_channel);
	return cm_leave(0);
}

static int set_option(struct cm_id *id, int name, const void *value, size_t length)
{
	bool is_byte = name == RDMA_OPTION_ID_TOS || name == RDMA_OPTION_ID_ACK_TIMEOUT;

	if (length != (is_byte ? sizeof(uint8_t) : sizeof(int)))
		return violation(EINVAL, "rdma_set_option: option %d has another size", name);
	switch (name) {
	case RDMA_OPTION_ID_TOS:
		id->tos = *(const uint8_t *)value;
		return 0;
	case RDMA_OPTION_ID_ACK_TIMEOUT:
		id->ack_timeout = *(const uint8_t *)value;
		return 0;
	case RDMA_OPTION_ID_REUSEADDR:
		if (id->state == CM_LISTENING || (id->state != CM_IDLE && !*(const int *)value))
			return EINVAL;
		id->reuse_address = *(const int *)value;
		return 0;
	case RDMA_OPTION_ID_AFONLY:
		if (id->state > CM_BOUND)
			return EINVAL;
		id->one_family = *(const int *)value;
		return 0;
	default:
		return ENOSYS;
	}
}

int rdma_set_option(struct rdma_cm_id *rdma, int level, int name, void *value, size_t length)
{
	struct cm_id *id = cm_enter(rdma, SIMNIC_rdma_set_option);

	if (!id)
		return -1;
	return cm_leave(level == RDMA_OPTION_ID ? set_option(id, name, value, length) : ENOSYS);
}

void cm_remove_device(void)
{
	struct cm_id *id;

	cm_lock();
	LIST_FOREACH(id, &cm_ids, all) {
		if (!id->port)
			continue;
		cm_raise(id, RDMA_CM_EVENT_DEVICE_REMOVAL, 0);
		id->state = CM_ENDED;
		id->peer = NULL;
	}
	cm_leave(0);
}
