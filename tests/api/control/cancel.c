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

static void wait_on_cq(void *cq)
{
	FAIL("returned %zd", fi_cq_sread(cq, (char[256]){ 0 }, 1, NULL, -1));
}

static void wait_on_cq_for_sources(void *cq)
{
	FAIL("returned %zd", fi_cq_sreadfrom(cq, (char[256]){ 0 }, 1, &(fi_addr_t){ 0 }, NULL, -1));
}

static void wait_on_counter(void *counter)
{
	FAIL("returned %d", fi_cntr_wait(counter, 1000, -1));
}

/* Now and then an empty read looks for the device's events, with a system call. */
static void poll_cq(void *cq)
{
	for (int i = 0; i < 1000; i++)
		CHECK_EQ(fi_cq_read(cq, (char[256]){ 0 }, 1), -FI_EAGAIN);
	pthread_testcancel();
}

static struct fid_cntr *arrivals;

static void count_arrivals(struct side *side, struct fid_ep *ep)
{
	arrivals = open_cntr(side, FI_WAIT_UNSPEC);
	OK(fi_ep_bind(ep, &arrivals->fid, FI_RECV));
}

static void without_modes(struct fi_info *hints)
{
	hints->mode = 0;
}

/* The second side's counter is the one in arrivals. */
static struct pair counted_pair(enum fi_ep_type type, enum fi_threading threading)
{
	struct opts opts = { .threading = threading, .wait = FI_WAIT_UNSPEC,
			     .before_enable = count_arrivals };
	struct pair p = { 0 };

	if (type != FI_EP_RDM)
		return pair_of(type, &opts);
	opts.tune = without_modes;
	for (int i = 0; i < 2; i++) {
		struct fi_info *info = get_info(hints_for(type, &opts), test_addr(), NULL, FI_SOURCE);

		p.a = p.b;
		p.b = open_side_on(info, &opts);
		enabled_ep(p.b, info, NULL);
	}
	p.a->peer = insert(p.a, name_of(&p.b->ep->fid));
	return p;
}

static void *send_later(void *sender)
{
	struct side *side = sender;
	struct fi_cq_data_entry entry;

	sleep_ms(30);
	post_send(side, 0, 8, CTX(2));
	CHECK_EQ(fi_cq_sread(side->txcq, &entry, 1, NULL, PATIENCE_MS), 1);
	return NULL;
}

static void check_completions_after_cancelling(enum fi_ep_type type)
{
	for (int safe = 0; safe < 2; safe++) {
		struct pair p = counted_pair(type, safe ? FI_THREAD_SAFE : FI_THREAD_DOMAIN);

		cancel_threads_in(wait_on_cq, p.b->rxcq);
		cancel_threads_in(wait_on_cq_for_sources, p.b->rxcq);
		cancel_threads_in(poll_cq, p.b->rxcq);
		cancel_threads_in(wait_on_counter, arrivals);
		post_recv(p.b, 0, 8, CTX(1));
		pthread_t sender = start_thread(send_later, p.a);

		OK(fi_cntr_wait(arrivals, 1, PATIENCE_MS));
		expect_completion(p.b->rxcq, CTX(1));
		EVENTUALLY((fi_cq_read(p.b->rxcq, NULL, 0), !pthread_tryjoin_np(sender, NULL)));
	}
}

TEST(cancel_ends_a_thread_that_waits_for_completions_msg)
{
	check_completions_after_cancelling(FI_EP_MSG);
}

TEST(cancel_ends_a_thread_that_waits_for_completions_dgram)
{
	check_completions_after_cancelling(FI_EP_DGRAM);
}

TEST(cancel_ends_a_thread_that_waits_for_completions_rdm)
{
	check_completions_after_cancelling(FI_EP_RDM);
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
