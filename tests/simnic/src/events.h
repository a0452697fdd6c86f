/* A queue of events behind a pollable descriptor: completion, async and rdma_cm channels. */
#ifndef EVENTS_H
#define EVENTS_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

/* Part of each object that events can name, which must outlive their acknowledgement. */
struct event_source {
	unsigned queued;
	atomic_int unacknowledged;
};

/* The first member of a block from heap_alloc. */
struct event {
	struct event *next;
	struct event_source *source;
};

/* The descriptor is readable exactly while the queue holds an event. */
struct event_queue {
	pthread_mutex_t lock;
	struct event *head, **tail;
	int fd;
};

/* False, with errno set, if the process is out of descriptors. */
bool events_open(struct event_queue *queue);
void events_close(struct event_queue *queue);
/* Gives a forked child a descriptor of its own under the same number. */
void events_unshare(struct event_queue *queue);

void events_push(struct event_queue *queue, struct event *event);
/* Blocks unless the descriptor is O_NONBLOCK. NULL with errno set if there is no event. */
struct event *events_pop(struct event_queue *queue);
/* Removes a source's unread events and returns them in order. */
struct event *events_withdraw(struct event_queue *queue, struct event_source *source);
void events_discard(struct event_queue *queue, struct event_source *source);

void events_acknowledge(struct event_source *source, unsigned count);
/* Waits as the real libraries do, but calls it a violation where they would hang: EBUSY or 0. */
int events_await_acks(struct event_source *source, const char *call);

#endif
