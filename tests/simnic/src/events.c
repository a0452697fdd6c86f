/* Event queues on eventfds. */
#include "events.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "ledger.h"

/* How long another thread gets to acknowledge an event that it has read. */
#define ACK_PATIENCE_MS 2000

bool events_open(struct event_queue *queue)
{
	*queue = (struct event_queue){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.tail = &queue->head,
		.fd = eventfd(0, EFD_CLOEXEC),
	};
	return queue->fd >= 0;
}

static void free_chain(struct event *event)
{
	for (struct event *next; event; event = next) {
		next = event->next;
		heap_free(event);
	}
}

void events_close(struct event_queue *queue)
{
	free_chain(queue->head);
	close(queue->fd);
}

void events_unshare(struct event_queue *queue)
{
	int fd = eventfd(queue->head != NULL, fcntl(queue->fd, F_GETFL) & O_NONBLOCK);

	pthread_mutex_init(&queue->lock, NULL);
	if (fd < 0)
		return;
	dup3(fd, queue->fd, O_CLOEXEC);
	close(fd);
}

void events_push(struct event_queue *queue, struct event *event)
{
	pthread_mutex_lock(&queue->lock);
	event->next = NULL;
	*queue->tail = event;
	queue->tail = &event->next;
	if (event->source)
		event->source->queued++;
	eventfd_write(queue->fd, 1);
	pthread_mutex_unlock(&queue->lock);
}

static struct event *unlink_event(struct event_queue *queue, struct event **link)
{
	struct event *event = *link;
	eventfd_t count;

	if (!(*link = event->next))
		queue->tail = link;
	if (event->source)
		event->source->queued--;
	if (!queue->head)
		eventfd_read(queue->fd, &count);
	event->next = NULL;
	return event;
}

struct event *events_pop(struct event_queue *queue)
{
	for (;;) {
		pthread_mutex_lock(&queue->lock);
		struct event *event = queue->head ? unlink_event(queue, &queue->head) : NULL;

		if (event && event->source)
			event->source->unacknowledged++;
		pthread_mutex_unlock(&queue->lock);

		if (event)
			return event;
		if (fcntl(queue->fd, F_GETFL) & O_NONBLOCK)
			return fail_null(EAGAIN);
		if (poll(&(struct pollfd){ .fd = queue->fd, .events = POLLIN }, 1, -1) < 0)
			return NULL;
	}
}

struct event *events_withdraw(struct event_queue *queue, struct event_source *source)
{
	struct event *withdrawn = NULL, **end = &withdrawn;

	pthread_mutex_lock(&queue->lock);
	for (struct event **link = &queue->head; source->queued && *link;) {
		if ((*link)->source == source) {
			*end = unlink_event(queue, link);
			end = &(*end)->next;
		} else {
			link = &(*link)->next;
		}
	}
	pthread_mutex_unlock(&queue->lock);
	return withdrawn;
}

void events_discard(struct event_queue *queue, struct event_source *source)
{
	free_chain(events_withdraw(queue, source));
}

void events_acknowledge(struct event_source *source, unsigned count)
{
	if (atomic_fetch_sub(&source->unacknowledged, (int)count) < (int)count)
		violation(EINVAL, "more events acknowledged than were read");
}

int events_await_acks(struct event_source *source, const char *call)
{
	for (int waited = 0; source->unacknowledged > 0; waited++) {
		if (waited == ACK_PATIENCE_MS)
			return violation(EBUSY, "%s would hang on an unacknowledged event", call);
		usleep(1000);
	}
	return 0;
}
