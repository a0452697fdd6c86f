/* rdma_cm's event channels, and what the library does as each event is read. */
#include "cm.h"

struct rdma_event_channel *rdma_create_event_channel(void)
{
	if (enter(SIMNIC_rdma_create_event_channel) || !any_device())
		return NULL;
	struct cm_channel *channel = object_new(SIMNIC_CM_CHANNEL, sizeof(*channel));

	if (!events_open(&channel->events)) {
		object_free(SIMNIC_CM_CHANNEL, channel);
		return NULL;
	}
	channel->rdma.fd = channel->events.fd;
	return &channel->rdma;
}

void rdma_destroy_event_channel(struct rdma_event_channel *rdma)
{
	struct cm_channel *channel = (struct cm_channel *)rdma;

	if (channel->users) {
		violation(EBUSY, "rdma_destroy_event_channel: %d ids still use it", channel->users);
		return;
	}
	events_close(&channel->events);
	object_free(SIMNIC_CM_CHANNEL, channel);
}

struct cm_event *cm_new_event(struct cm_id *id, enum rdma_cm_event_type type, int status)
{
	struct cm_event *event = heap_zalloc(sizeof(*event));

	event->rdma.id = &id->rdma;
	event->rdma.event = type;
	event->rdma.status = status;
	return event;
}

void cm_post(struct cm_event *event)
{
	/* A request counts against its listener, not against the id that it brings. */
	struct cm_id *id = (struct cm_id *)(event->rdma.listen_id ?: event->rdma.id);

	/* The kernel reports nothing about a request until it has been accepted. */
	if (id->state == CM_REQUEST_RECEIVED) {
		heap_free(event);
		return;
	}
	event->link.source = &id->events;
	events_push(cm_queue(id), &event->link);
}

void cm_raise(struct cm_id *id, enum rdma_cm_event_type type, int status)
{
	cm_post(cm_new_event(id, type, status));
}

static void turn_to_error(struct rdma_cm_event *event, enum rdma_cm_event_type type, int error)
{
	if (error) {
		event->event = type;
		event->status = -error;
	}
}

static void act_on(struct rdma_cm_event *event)
{
	struct cm_id *id = (struct cm_id *)event->id;
	const struct ibv_ah_attr *group = &event->param.ud.ah_attr;

	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		cm_publish(id);
		break;
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		if (id->rdma.qp) {
			event->event = RDMA_CM_EVENT_ESTABLISHED;
			turn_to_error(event, RDMA_CM_EVENT_CONNECT_ERROR, cm_finish_connecting(id));
		}
		break;
	case RDMA_CM_EVENT_REJECTED:
		cm_fail_qp(id);
		break;
	case RDMA_CM_EVENT_MULTICAST_JOIN:
		if (id->rdma.qp)
			turn_to_error(event, RDMA_CM_EVENT_MULTICAST_ERROR,
				      ibv_attach_mcast(id->rdma.qp, &group->grh.dgid, group->dlid));
		break;
	default:
		break;
	}
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **result)
{
	if (enter(SIMNIC_rdma_get_cm_event))
		return -1;
	struct cm_event *event = (void *)events_pop(&((struct cm_channel *)channel)->events);

	if (!event)
		return -1;
	count_live(SIMNIC_CM_EVENT, 1);
	*result = &event->rdma;
	cm_lock();
	act_on(&event->rdma);
	return cm_leave(0);
}

int rdma_ack_cm_event(struct rdma_cm_event *rdma)
{
	if (!rdma)
		return fail_negative(EINVAL);

	struct cm_event *event = (void *)((char *)rdma - offsetof(struct cm_event, rdma));

	events_acknowledge(event->link.source, 1);
	/* Whoever kept a pointer to the private data now finds it gone, even without valgrind. */
	explicit_bzero(event, sizeof(*event));
	object_free(SIMNIC_CM_EVENT, event);
	return 0;
}
