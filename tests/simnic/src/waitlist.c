/* Lists of QPs whose sends are blocked, and waking them once no lock is held. */
#include "nic.h"

__thread struct waitlist noted;

void waitlist_add(struct waitlist *list, uint32_t qp_num)
{
	struct waiter *waiter = heap_alloc(sizeof(*waiter));

	*waiter = (struct waiter){ .qp_num = qp_num };
	*(list->first ? &list->last->next : &list->first) = waiter;
	list->last = waiter;
}

void waitlist_add_once(struct waitlist *list, uint32_t qp_num)
{
	for (const struct waiter *waiter = list->first; waiter; waiter = waiter->next)
		if (waiter->qp_num == qp_num)
			return;
	waitlist_add(list, qp_num);
}

uint32_t waitlist_take(struct waitlist *list)
{
	struct waiter *waiter = list->first;

	if (!waiter)
		return 0;
	uint32_t qp_num = waiter->qp_num;

	list->first = waiter->next;
	heap_free(waiter);
	return qp_num;
}

void note_waiters(struct waitlist *list)
{
	while (unlikely(list->first))
		waitlist_add(&noted, waitlist_take(list));
}

void wake_noted(void)
{
	while (unlikely(noted.first))
		resume_sends(waitlist_take(&noted));
}
