/* File descriptors: only what can be waited on takes any, and it takes them when it is opened. */
#include <sys/resource.h>

#include "traffic.h"

static struct rlimit usual;

/* From here on the process can open no descriptor. */
static void exhaust_descriptors(void)
{
	OK(getrlimit(RLIMIT_NOFILE, &usual));
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 100, usual.rlim_max }));
	while (dup(STDOUT_FILENO) >= 0)
		continue;
	CHECK_EQ(errno, EMFILE);
}

static void restore_descriptors(void)
{
	OK(setrlimit(RLIMIT_NOFILE, &usual));
}

static struct fid_cntr *counter;

static void count_all(struct side *side, struct fid_ep *ep)
{
	(void)side;
	OK(fi_ep_bind(ep, &counter->fid, FI_SEND | FI_RECV));
}

TEST_BOTH(queues_without_a_wait_object_take_no_descriptor, .tags = HEAVY)
{
	struct pair p = open_pair(DEFAULTS);

	exhaust_descriptors();
	for (int counted = 0; counted < 2; counted++) {
		struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_DATA, .wait_obj = FI_WAIT_NONE };

		p.b->txcq = open_cq(p.b, attr);
		p.b->rxcq = open_cq(p.b, attr);
		counter = open_cntr(p.b, FI_WAIT_NONE);
		p.b->opts.before_enable = counted ? count_all : NULL;
		replace_endpoints(p);
		transfer(p.a, p.b, 8);
		CHECK_EQ(fi_cntr_read(counter), counted);
	}
	restore_descriptors();
}

TEST_BOTH(first_wait_needs_no_new_descriptor, .tags = HEAVY)
{
	struct pair p = open_pair(OPTS(.wait = FI_WAIT_UNSPEC));
	struct fi_cq_attr attr = { .wait_obj = FI_WAIT_FD };
	struct fi_cq_data_entry entry;
	struct fid_cq *cq;

	counter = open_cntr(p.b, FI_WAIT_UNSPEC);
	p.b->opts.before_enable = count_all;
	replace_endpoints(p);
	exhaust_descriptors();
	CHECK_EQ(fi_cq_sread(p.b->rxcq, &entry, 1, NULL, 1), -FI_EAGAIN);
	CHECK_EQ(fi_cntr_wait(counter, 1, 1), -FI_ETIMEDOUT);
	post_recv(p.b, 0, 8, CTX(1));
	post_send(p.a, 0, 8, CTX(2));
	OK(fi_cntr_wait(counter, 1, PATIENCE_MS));
	CHECK_EQ(fi_cq_sread(p.b->rxcq, &entry, 1, NULL, PATIENCE_MS), 1);
	CHECK_EQ(fi_cq_open(p.b->domain, &attr, &cq, NULL), -FI_EMFILE);
	restore_descriptors();
	open_cq(p.b, attr);
}
