/* The flow control that rxm opens on a domain, called as rxm calls it. Stock passes these too. */
#include "traffic.h"

/* libfabric installs no header for this. */
struct flow_control {
	size_t size;
	bool (*available)(struct fid_ep *ep);
	int (*enable)(struct fid_ep *ep, uint64_t threshold);
	void (*add_credits)(struct fid_ep *ep, uint64_t credits);
	void (*set_send_handler)(struct fid_domain *domain,
				 ssize_t (*handler)(struct fid_ep *ep, uint64_t credits));
};

/* rxm's mark on a message that grants credits. */
#define PRIORITY (FI_MAJOR(fi_version()) == 1 ? 1ULL << 22 : 1ULL << 62)

static struct fid_ep *granter;
static uint64_t granted;
static ssize_t handler_result;

static ssize_t on_credits(struct fid_ep *ep, uint64_t credits)
{
	granter = ep;
	granted += handler_result ? 0 : credits;
	return handler_result;
}

static struct flow_control *flow;

/* rxm sets its handler before it opens any endpoint. */
static struct pair credited_pair(const struct opts *opts)
{
	struct pair p = { .b = open_server(opts) };

	p.a = open_client(name_of(&p.b->pep->fid), opts);
	for (int i = 0; i < 2; i++) {
		struct fid_domain *domain = i ? p.b->domain : p.a->domain;

		OK(fi_open_ops(&domain->fid, "ofix_flow_ctrl_v1", 0, (void **)&flow, NULL));
		CHECK_EQ(flow->size, sizeof(*flow));
		flow->set_send_handler(domain, on_credits);
	}
	connect_sides(p.a, p.b, NULL);
	return p;
}

static void expect_credits(struct side *side, int credits)
{
	for (int i = 0; i < credits; i++)
		OK(i % 2 ? send_with(side, 0, 8, NULL, 0) : fi_inject(side->ep, "credit", 7, 0));
	CHECK_EQ(fi_inject(side->ep, "spent", 6, 0), -FI_EAGAIN);
	CHECK_EQ(fi_send(side->ep, side->buf, 1000, side->desc, 0, NULL), -FI_EAGAIN);
	CHECK_EQ(send_with(side, 0, 8, NULL, FI_MORE), -FI_EAGAIN);
}

TEST(credits_limit_what_takes_a_receive, .tags = BASIC)
{
	struct pair p = credited_pair(OPTS(.caps = FI_RMA, .tx_bind = FI_SELECTIVE_COMPLETION));

	for (int i = 0; i < 20; i++)
		post_recv(p.b, 0, 8, CTX(i));
	CHECK(flow->available(p.a->ep));
	/* The peer's first credits can come before the connection's event. */
	flow->add_credits(p.a->ep, 3);
	OK(flow->enable(p.a->ep, 4));
	expect_credits(p.a, 3);
	OK(rma_with(p.a, p.b, (struct rma){ FI_WRITE, .len = 8 }));
	OK(rma_with(p.a, p.b, (struct rma){ FI_READ, .len = 8 }));

	/* One more is kept back for the message that grants credits. */
	OK(send_with(p.a, 0, 8, NULL, PRIORITY));
	CHECK_EQ(send_with(p.a, 0, 8, NULL, PRIORITY), -FI_EAGAIN);
	flow->add_credits(p.a->ep, 5);
	expect_credits(p.a, 4);
	if (p.a->info->domain_attr->cq_data_size) {
		struct rma write = { FI_WRITE, .len = 8, .flags = FI_REMOTE_CQ_DATA };

		flow->add_credits(p.a->ep, 1);
		OK(rma_with(p.a, p.b, write));
		CHECK_EQ(rma_with(p.a, p.b, write), -FI_EAGAIN);
		expect_credits(p.a, 0);
	}
	expect_outcomes(p.b->rxcq, 0, 8);
}

TEST(credits_are_granted_for_posted_receives, .tags = BASIC)
{
	struct pair p = credited_pair(DEFAULTS);

	for (int i = 0; i < 6; i++)
		post_recv(p.b, 0, 8, NULL);
	CHECK_EQ(granted, 0);
	OK(flow->enable(p.b->ep, 4));
	/* The peer starts with one. */
	CHECK_EQ(granted, 5);
	CHECK_EQ(granter, p.b->ep);
	for (int i = 1; i <= 8; i++) {
		OK(i % 2 ? fi_recv(p.b->ep, p.b->buf, 8, p.b->desc, 0, NULL) : recv_with(p.b, 0, 8, NULL, 0));
		CHECK_EQ(granted, 5 + i / 4 * 4);
	}

	/* What the handler could not send is offered again. */
	handler_result = -FI_ENOMEM;
	for (int i = 0; i < 4; i++)
		post_recv(p.b, 0, 8, NULL);
	handler_result = 0;
	post_recv(p.b, 0, 8, NULL);
	CHECK_EQ(granted, 18);
}

TEST(credits_are_not_offered_on_a_shared_context, .tags = BASIC)
{
	struct pair p = credited_pair(OPTS(.srx = true));

	CHECK(!flow->available(p.a->ep));
}
