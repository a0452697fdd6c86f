/* Memory: a CQ that goes unread holds its senders back, and closing gives back what opening took. */
#include <malloc.h>

#include "heap.h"
#include "traffic.h"

#define HEADROOM (3 << 20)

enum flood { SENDS, RECEIVES, SHARED_RECEIVES, COUNTED_RECEIVES, LATE_RECEIVES };

static struct fid_cntr *counter;

static void count_receives(struct side *side, struct fid_ep *ep)
{
	OK(fi_ep_bind(ep, &(counter = open_cntr(side, FI_WAIT_NONE))->fid, FI_RECV));
}

/* One more entry for the CQ that goes unread, unless the post is refused. The other CQ is read. */
static ssize_t add_entry(struct pair p, enum flood flood, int number)
{
	ssize_t result;

	if (flood == SENDS) {
		if ((result = send_with(p.a, 0, 8, CTX(number), 0)))
			return result;
		expect_completion(p.b->rxcq, NULL);
		post_recv(p.b, 0, 8, NULL);
		return 0;
	}
	result = fi_recv(p.b->srx ? p.b->srx : p.b->ep, p.b->buf, 8, p.b->desc, 0, CTX(number));
	if (!result && flood != LATE_RECEIVES)
		OK(fi_inject(p.a->ep, "payload", 8, p.a->peer));
	if (flood == COUNTED_RECEIVES)
		fi_cntr_read(counter);
	return result;
}

static void flood_unread(struct pair (*open_pair)(const struct opts *), enum flood flood)
{
	struct pair p = open_pair(OPTS(.srx = flood == SHARED_RECEIVES,
				       .before_enable = flood == COUNTED_RECEIVES ? count_receives : NULL));
	struct side *side = flood == SENDS ? p.a : p.b;
	struct fid_cq *cq = flood == SENDS ? side->txcq : side->rxcq;

	if (flood == SENDS)
		post_recv(p.b, 0, 8, NULL);
	if (flood == LATE_RECEIVES)
		OK(fi_shutdown(p.b->ep, 0));
	limit_growth(HEADROOM);
	/* The second time, the endpoint closes with the CQ still full. */
	for (int closes = 0; closes < 2; closes++) {
		ssize_t result;
		int posted = 0;

		while (!(result = add_entry(p, flood, posted)))
			CHECK_LE(++posted, 10 * HEADROOM / 8);
		CHECK_EQ(result, -FI_EAGAIN);
		CHECK_GE(posted, side->info->rx_attr->size);
		if (closes)
			CLOSE(side->ep);
		for (int i = 0; i < posted; i++) {
			struct fi_cq_err_entry outcome = next_outcome(cq);

			CHECK_EQ(outcome.op_context, CTX(i));
			CHECK_EQ(outcome.err, flood == LATE_RECEIVES ? FI_ECANCELED : 0);
		}
		CHECK_EQ(fi_cq_read(cq, NULL, 0), -FI_EAGAIN);
	}
	limit_growth(0);
}

TEST_BOTH(unread_cq_holds_back_sends, .tags = SIM | HEAVY)
{
	flood_unread(open_pair, SENDS);
}

TEST_BOTH(unread_cq_holds_back_receives, .tags = SIM | HEAVY)
{
	flood_unread(open_pair, RECEIVES);
}

TEST_BOTH(unread_cq_holds_back_shared_receives, .tags = SIM | HEAVY)
{
	flood_unread(open_pair, SHARED_RECEIVES);
}

TEST_BOTH(unread_cq_holds_back_counted_receives, .tags = SIM | HEAVY)
{
	flood_unread(open_pair, COUNTED_RECEIVES);
}

TEST(unread_cq_holds_back_late_receives, .tags = SIM | HEAVY)
{
	flood_unread(msg_pair, LATE_RECEIVES);
}

/* Leaves the process no memory at all. The result is the list of what that took. */
static void **take_all_memory(void)
{
	void **list = NULL;

	limit_growth(HEADROOM);
	for (size_t size = 1 << 20; size >= sizeof(void *); size = size > 1024 ? size / 2 : size - 8)
		for (void **block; (block = malloc(size)); list = block)
			*block = list;
	return list;
}

static void give_back(void **list)
{
	for (void **next; list; list = next) {
		next = *list;
		free(list);
	}
	limit_growth(0);
}

/* A full queue and a counter each move completions into memory that the CQ does not have. */
TEST_BOTH(completions_wait_while_there_is_no_memory, .tags = SIM | HEAVY)
{
	struct pair p = open_pair(OPTS(.tx_size = 8, .before_enable = count_receives));
	struct fi_cq_err_entry outcome;
	int sent = 0, sends = 0, receives = 0;

	for (int i = 0; i < 100; i++)
		post_recv(p.b, 0, 8, CTX(i));
	void **taken = take_all_memory();

	while (sent < 100 && !send_with(p.a, 0, 8, CTX(sent), 0))
		sent++;
	fi_cntr_read(counter);
	while (poll_outcome(p.a->txcq, &outcome))
		CHECK_EQ(outcome.op_context, CTX(sends++));
	while (poll_outcome(p.b->rxcq, &outcome))
		CHECK_EQ(outcome.op_context, CTX(receives++));
	give_back(taken);
	CHECK_GE(sent, 8);
	expect_outcomes(p.a->txcq, sends, sent - sends);
	expect_outcomes(p.b->rxcq, receives, sent - receives);
	CHECK_EQ(fi_cntr_read(counter), sent);
}

/* With memory to spare, far more entries wait than the CQ's size, and a close gives their room back. */
TEST_BOTH(unread_cq_takes_many_times_its_size, .tags = SIM | HEAVY)
{
	const int entries = 20000;
	struct pair p = open_pair(OPTS(.cq_size = 8, .tx_size = 8));
	int64_t before = heap().bytes;

	post_recv(p.b, 0, 8, NULL);
	for (int i = 0; i < entries; i++)
		OK(add_entry(p, SENDS, i));
	int64_t grown = heap().bytes - before;

	CLOSE(p.a->ep);
	expect_outcomes(p.a->txcq, 0, entries);
	CHECK_LE(heap().bytes - before, grown / 20);
}

#define PEAK 200

/* The heap includes the simulated NIC's queues. */
static void rise_and_fall(struct pair p)
{
	struct fid_ep *eps[PEAK];
	uint64_t cqs = simnic()->live(SIMNIC_CQ);
	int64_t before = heap().bytes;

	for (int i = 0; i < PEAK; i++) {
		eps[i] = enabled_ep(p.b, p.b->info, NULL);
		for (int j = 0; j < 50; j++)
			OK(fi_recv(eps[i], p.b->buf, 8, p.b->desc, 0, CTX(50 * i + j)));
	}
	int64_t grown = heap().bytes - before;

	for (int i = 0; i < PEAK; i++)
		CLOSE(eps[i]);
	expect_outcomes(p.b->rxcq, 0, 50 * PEAK);
	transfer(p.a, p.b, 8);
	transfer(p.b, p.a, 8);
	CHECK_EQ(polls_of_an_empty_read(p.b->rxcq), 1);
	CHECK_EQ(polls_of_an_empty_read(p.b->txcq), 1);
	CHECK_LE(simnic()->live(SIMNIC_CQ), cqs);
	CHECK_LE(heap().bytes - before, grown / 20);
}

TEST_BOTH(peak_of_endpoints_leaves_nothing_behind, .tags = SIM | HEAVY)
{
	rise_and_fall(open_pair(DEFAULTS));
}

TEST_BOTH(peak_of_device_cqs_leaves_nothing_behind, .tags = HEAVY, .profile = "small-cq")
{
	rise_and_fall(open_pair(DEFAULTS));
}

/* The endpoint that stays is on the newest device CQ, with entries unread as the others go. */
TEST_BOTH(device_cqs_go_from_under_the_last_endpoint, .profile = "small-cq")
{
	struct pair p = open_pair(OPTS(.rx_size = 600, .wait = FI_WAIT_FD));
	struct fid *cq = &p.b->rxcq->fid;
	struct fid_ep *older[5];

	for (size_t i = 0; i < COUNT(older); i++) {
		older[i] = p.b->ep;
		/* Each device CQ is left with an entry, and with a notification that nobody took. */
		fi_trywait(p.b->fabric, &cq, 1);
		post_recv(p.b, 0, 8, CTX(1));
		send_byte(p.a, p.a->ep, p.a->peer, 1);
		replace_endpoints(p);
	}
	for (size_t i = 0; i < COUNT(older); i++)
		CLOSE(older[i]);
	for (size_t i = 0; i < COUNT(older); i++)
		expect_completion(p.b->rxcq, CTX(1));
	transfer(p.a, p.b, 8);
	CHECK_EQ(polls_of_an_empty_read(p.b->rxcq), 1);
}

enum object { ENABLED_ENDPOINT, FABRIC, REGION, COUNTER, EQ, AV, CQ, ENDPOINT, OBJECTS };

static int open_one(struct side *side, enum object kind, struct fid **fid)
{
	struct fid_ep *ep;
	int result;

	switch (kind) {
	case ENDPOINT:
		return fi_endpoint(side->domain, side->info, (void *)fid, NULL);
	case ENABLED_ENDPOINT:
		if ((result = fi_endpoint(side->domain, side->info, &ep, NULL)))
			return result;
		OK(fi_ep_bind(ep, &side->txcq->fid, FI_TRANSMIT | FI_RECV));
		OK(fi_ep_bind(ep, side->av ? &side->av->fid : &side->eq->fid, 0));
		if ((result = fi_enable(ep)))
			OK(fi_close(&ep->fid));
		*fid = &ep->fid;
		return result;
	case CQ:
		return fi_cq_open(side->domain, &(struct fi_cq_attr){ 0 }, (void *)fid, NULL);
	case EQ:
		return fi_eq_open(side->fabric, &(struct fi_eq_attr){ 0 }, (void *)fid, NULL);
	case COUNTER:
		return fi_cntr_open(side->domain, &(struct fi_cntr_attr){ 0 }, (void *)fid, NULL);
	case AV:
		return fi_av_open(side->domain, &(struct fi_av_attr){ 0 }, (void *)fid, NULL);
	case REGION:
		return fi_mr_reg(side->domain, side->buf, 8, FI_REMOTE_READ, 0, 0, 0, (void *)fid, NULL);
	default:
		return fi_fabric(side->info->fabric_attr, (void *)fid, NULL);
	}
}

/* Objects are opened until that is refused, and closed with no memory left at all. */
TEST_BOTH(opening_is_refused_when_memory_is_short, .tags = SIM | HEAVY)
{
	static struct fid *opened[1 << 17];
	/* The simulated NIC aborts for lack of memory, so its CQ must not need to grow. */
	struct pair p = open_pair(OPTS(.tx_size = 4, .rx_size = 4, .cq_size = 4096));

	for (enum object kind = 0; kind < OBJECTS; kind++) {
		size_t count = 0;
		void **taken;
		int result;

		note("kind %d", kind);
		limit_growth(HEADROOM / 8);
		while (!(result = open_one(p.a, kind, &opened[count])))
			CHECK(++count < COUNT(opened));
		CHECK_EQ(result, -FI_ENOMEM);
		/* The simulated NIC itself needs some to flush a QP. */
		taken = kind == ENABLED_ENDPOINT ? NULL : take_all_memory();
		while (count)
			OK(fi_close(opened[--count]));
		give_back(taken);
		malloc_trim(0);
		OK(open_one(p.a, kind, opened));
		OK(fi_close(opened[0]));
	}
	transfer(p.a, p.b, 8);
}
