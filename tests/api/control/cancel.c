/* Daemons stop their threads with pthread_cancel. That must end them, and harm no object. */
#include <dirent.h>

#include "traffic.h"

struct victim {
	void (*call)(void *object);
	void *object;
	_Atomic bool started, cleaned_up;
};

static void clean_up(void *victim)
{
	((struct victim *)victim)->cleaned_up = true;
}

static void *call_for_ever(void *argument)
{
	struct victim *victim = argument;

	pthread_cleanup_push(clean_up, victim);
	for (victim->started = true;;)
		victim->call(victim->object);
	pthread_cleanup_pop(0);
}

static int open_descriptors(void)
{
	DIR *all = opendir("/proc/self/fd");
	int count = 0;

	while (readdir(all))
		count++;
	closedir(all);
	return count;
}

/* Some threads are cancelled asleep, and some on their way there. */
static void cancel_threads_in(void (*call)(void *object), void *object)
{
	int descriptors = 0;

	for (int round = 0; round < 12; round++) {
		struct victim victim = { .call = call, .object = object };
		pthread_t thread = start_thread(call_for_ever, &victim);

		while (!victim.started)
			sched_yield();
		if (round % 3 == 0)
			sleep_ms(30);
		OK(pthread_cancel(thread));
		CHECK_EQ(join_thread(thread), PTHREAD_CANCELED);
		CHECK(victim.cleaned_up);
		if (!round)
			descriptors = open_descriptors();
	}
	CHECK_LE(open_descriptors(), descriptors + 1);
}

static void wait_on_eq(void *eq)
{
	FAIL("returned %zd", fi_eq_sread(eq, &(uint32_t){ 0 }, (char[256]){ 0 }, 256, -1, 0));
}

static void poll_eq(void *eq)
{
	CHECK_EQ(fi_eq_readerr(eq, &(struct fi_eq_err_entry){ 0 }, 0), -FI_EAGAIN);
	CHECK_EQ(fi_eq_read(eq, &(uint32_t){ 0 }, (char[256]){ 0 }, 256, 0), -FI_EAGAIN);
}

static void *read_shutdown(void *eq)
{
	uint32_t type;

	CHECK_GE(fi_eq_sread(eq, &type, (char[256]){ 0 }, 256, PATIENCE_MS, 0), 1);
	CHECK_EQ(type, FI_SHUTDOWN);
	return NULL;
}

static void check_eq_after_cancelling(void (*call)(void *eq))
{
	struct pair p = msg_pair(DEFAULTS);

	cancel_threads_in(call, p.b->eq);
	pthread_t reader = start_thread(read_shutdown, p.b->eq);

	transfer(p.a, p.b, 8);
	CLOSE(p.a->ep);
	join_thread(reader);
}

TEST(cancel_ends_a_thread_in_eq_sread)
{
	check_eq_after_cancelling(wait_on_eq);
}

TEST(cancel_ends_a_thread_that_polls_an_eq)
{
	check_eq_after_cancelling(poll_eq);
}

static void *connect_while_cancelled(void *argument)
{
	struct pair *p = argument;
	struct fid *eq = &p->a->eq->fid;

	OK(pthread_cancel(pthread_self()));
	OK(fi_connect(p->a->ep, p->a->info->dest_addr, NULL, 0));
	fi_trywait(p->a->fabric, &eq, 1);
	OK(fi_close(DISOWN(p->a->ep)));
	p->a->ep = NULL;
	pthread_testcancel();
	return NULL;
}

TEST(cancel_waits_until_a_control_call_has_returned)
{
	struct pair p = { .b = open_server(DEFAULTS) };

	p.a = open_client(name_of(&p.b->pep->fid), DEFAULTS);
	CLOSE(p.b->pep);
	enabled_ep(p.a, p.a->info, NULL);
	/* The simulated NIC makes few system calls, so a kernel device is the harder test. */
	CHECK_EQ(join_thread(start_thread(connect_while_cancelled, &p)), PTHREAD_CANCELED);
	CHECK(!p.a->ep);
	expect_no_event(p.a->eq);
}
