/* A seeded mixture of every operation among three endpoints, checked by what each entry promises. */
#include "rdm/rdm.h"

#define SIDES 3
#define STEPS 500
#define LONGEST (MIB + 5000)
#define SPOILT 0xdead

enum kind { MESSAGE, RECEIVE, MULTI, PEEK, READ, WRITE, ADD };

/* An operation, and its context. Its index seeds its bytes, and is a message's CQ data. */
static struct job {
	enum kind kind;
	int side, peer; /* a receive's peer is -1 for any */
	bool tagged, waits, failed, cancelled;
	uint64_t tag, ignore, flags, word;
	uint8_t *buf, *target;
	size_t len;
	struct job *taker; /* what took a message */
	bool whole;        /* and got all that it had room for */
} jobs[8 * STEPS], *next_job, *catchers[SIDES][2];

static struct side *sides[SIDES];
static fi_addr_t addrs[SIDES];
static struct window sources[SIDES], words[SIDES];
static unsigned state;
static bool breaking;

static unsigned below(unsigned limit)
{
	return rand_r(&state) % limit;
}

static size_t any_len(void)
{
	static const size_t edges[] = { 1, 1, 68, 68, 192, 488, 16384, 16384, 32768, 128 * KIB, 200000, MIB };
	size_t edge = edges[below(COUNT(edges) - (below(4) > 0))];

	return below(2) ? edge - 1 + below(3) : below(edge);
}

static struct job *new_job(enum kind kind, int side, size_t len)
{
	CHECK(next_job < jobs + COUNT(jobs));
	*next_job = (struct job){ kind, side, below(SIDES), .waits = true, .len = len };
	next_job->buf = kind == MESSAGE || kind == WRITE ? filled(len, next_job - jobs) : blank(len);
	return next_job++;
}

/* Cuts a job's buffer into a vector, which is registered now and then. */
static size_t cut(struct job *job, struct iovec *iov, void **desc)
{
	size_t count = job->kind == MULTI || below(2) ? 1 : 1 + below(4), at = 0;
	uint64_t access = below(2) ? ANY_ACCESS : ANY_ACCESS & ~REMOTE_ACCESS;
	void *own = job->len && !below(3) ? fi_mr_desc(register_memory(sides[job->side], job->buf, job->len, access)) : NULL;

	for (size_t i = 0; i < count; at += iov[i++].iov_len) {
		iov[i] = (struct iovec){ job->buf + at, i + 1 < count ? below(job->len - at + 1) : job->len - at };
		desc[i] = below(8) ? own : NULL;
	}
	return count;
}

static void post_message(struct job *job)
{
	struct fid_ep *ep = sides[job->side]->ep;
	struct iovec iov[4];
	void *desc[4];
	size_t count = cut(job, iov, desc);
	fi_addr_t addr = job->peer < 0 ? FI_ADDR_UNSPEC : addrs[job->peer];
	struct fi_msg msg = { iov, desc, count, addr, job, job - jobs };
	struct fi_msg_tagged tagged = { iov, desc, count, addr, job->tag, job->ignore, job, job - jobs };

	if (job->tagged)
		POST((job->kind == MESSAGE ? fi_tsendmsg : fi_trecvmsg)(ep, &tagged, job->flags));
	else
		POST((job->kind == MESSAGE ? fi_sendmsg : fi_recvmsg)(ep, &msg, job->flags));
}

static uint64_t any_flags(const struct job *job)
{
	static const uint64_t levels[] = { 0, 0, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE };

	return levels[below(COUNT(levels))] | (below(40) ? 0 : FI_FENCE) | (job->len <= 192 && !below(3) ? FI_INJECT : 0);
}

static void send_any(int side)
{
	struct job *job = new_job(MESSAGE, side, any_len());

	job->tag = (job->tagged = below(3)) ? below(3) << 12 : 0;
	job->flags = any_flags(job) | FI_REMOTE_CQ_DATA;
	post_message(job);
	if (job->flags & FI_INJECT)
		fill(job->buf, job->len, SPOILT);
}

static void receive_any(int side, enum kind kind)
{
	static const uint64_t masks[] = { 0, 0, 1 << 12, ~0ULL }, peeks[] = { 0, FI_CLAIM, FI_DISCARD };
	struct job *job = new_job(kind, side, kind == PEEK ? 0 : kind == MULTI ? 100000 : below(2) ? 200000 : any_len());

	job->peer = below(2) ? job->peer : -1;
	job->tagged = kind == PEEK || (kind == RECEIVE && below(3));
	job->tag = job->tagged ? below(3) << 12 : 0;
	job->ignore = masks[below(COUNT(masks))];
	job->flags = kind == MULTI ? FI_MULTI_RECV : kind == PEEK ? FI_PEEK | peeks[below(3)] : 0;
	post_message(job);
}

static void reach(int side, enum kind kind)
{
	struct job *job = new_job(kind, side, any_len());
	struct window at = sources[job->peer];
	struct iovec iov[4];
	void *desc[4];

	if (kind == WRITE)
		at = window_on(sides[job->peer], job->target = blank(job->len + 1), job->len + 1, FI_REMOTE_WRITE);
	size_t first = below(job->len + 1);
	struct fi_rma_iov ranges[] = { { at.addr, first, at.key }, { at.addr + first, job->len - first, at.key } };
	struct fi_msg_rma msg = { iov, desc, cut(job, iov, desc), addrs[job->peer], ranges, 2, job, 0 };

	if (below(2))
		ranges[0].len = job->len, msg.rma_iov_count = 1;
	job->flags = any_flags(job);
	OK((kind == READ ? fi_readmsg : fi_writemsg)(sides[side]->ep, &msg, job->flags));
	if (kind == WRITE && job->flags & FI_INJECT)
		fill(job->buf, job->len, SPOILT);
}

static void add(int side)
{
	static const uint64_t one = 1;
	struct job *job = new_job(ADD, side, 0);

	OK(fi_fetch_atomic(sides[side]->ep, &one, 1, NULL, &job->word, NULL, addrs[job->peer], words[job->peer].addr,
			   words[job->peer].key, FI_UINT64, FI_SUM, job));
}

static void check_arrival(struct job *job, const struct fi_cq_err_entry *entry, fi_addr_t source)
{
	struct job *message = &jobs[entry->data];

	CHECK_FLAGS(entry->flags, FI_RECV | FI_REMOTE_CQ_DATA | (job->tagged ? FI_TAGGED : FI_MSG));
	CHECK(message < next_job && message->kind == MESSAGE && message->tagged == job->tagged);
	CHECK(message->peer == job->side && (job->peer < 0 || job->peer == message->side));
	CHECK(entry->tag == message->tag && !((entry->tag ^ job->tag) & ~job->ignore));
	CHECK(entry->err || source == addrs[message->side]);
	if (job->flags == FI_PEEK)
		return;
	CHECK(!message->taker || message->taker == job);
	message->taker = job;
	if (entry->err && entry->err != FI_ETRUNC)
		return;
	message->whole = true;
	CHECK_EQ(entry->len + entry->olen, message->len);
	if (job->flags == (FI_PEEK | FI_CLAIM)) {
		job->flags = FI_CLAIM | (below(4) ? 0 : FI_DISCARD);
		job->buf = blank(job->len = below(2) ? entry->len : below(entry->len + 1));
		job->waits = true;
		message->whole = false;
		post_message(job);
	} else if (!(job->flags & FI_DISCARD)) {
		uint8_t *start = job->kind == MULTI ? entry->buf : job->buf;

		CHECK_EQ(entry->err, entry->olen ? FI_ETRUNC : 0);
		CHECK(!entry->olen || start + entry->len == job->buf + job->len);
		CHECK_FILLED(start, entry->len, entry->data);
	}
}

static void check_entry(int side, const struct fi_cq_err_entry *entry, fi_addr_t source)
{
	struct job *job = entry->op_context;
	bool receives = job->kind == RECEIVE || job->kind == MULTI || job->kind == PEEK;
	bool unmatched = entry->err == FI_ECANCELED || entry->err == FI_ENOMSG;

	CHECK(job->side == side && job->waits);
	job->waits = job->kind == MULTI && !(entry->flags & FI_MULTI_RECV);
	job->failed = entry->err && !(receives && (unmatched || entry->err == FI_ETRUNC));
	job->cancelled = entry->err == FI_ECANCELED;
	if (job->failed && !job->cancelled && !breaking)
		FAIL("job %td of kind %d: %s", job - jobs, job->kind, fi_strerror(entry->err));
	if (receives && !unmatched)
		check_arrival(job, entry, source);
	if (job->kind == READ && !job->failed)
		CHECK_FILLED(job->buf, job->len, job->peer);
	if (job->kind == WRITE && !job->failed && job->flags & FI_DELIVERY_COMPLETE)
		CHECK_FILLED(job->target, job->len, job - jobs);
	/* The buffer is the program's again, so a late read or write of it shows. */
	if (!job->waits)
		fill(job->buf, job->len, SPOILT);
}

static void check_some_entries(int side, struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entries[8];
	struct fi_cq_err_entry entry = { 0 };
	fi_addr_t from[COUNT(entries)];
	ssize_t count = fi_cq_readfrom(cq, entries, below(COUNT(entries) + 1), from);

	for (ssize_t i = 0; i < count; i++)
		check_entry(side, memcpy(&entry, &entries[i], sizeof(entries[i])), from[i]);
	if (count == -FI_EAVAIL) {
		CHECK_EQ(fi_cq_readerr(cq, &entry, 0), 1);
		check_entry(side, &entry, FI_ADDR_NOTAVAIL);
	}
}

/* On iWARP a plain completion says only that the data has left. */
static bool must_arrive(const struct job *job)
{
	uint64_t levels = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;

	return !job->failed && (!breaking || device_has(DEV_ACKNOWLEDGEMENTS) || job->flags & levels);
}

/* Takes whatever is left with receives that match anything, and gives a job that is not over. */
static struct job *unsettled(bool cancels)
{
	struct job *open = NULL;

	for (int side = 0; side < SIDES; side++) {
		for (int tagged = 0; tagged < 2 && !cancels; tagged++) {
			struct job **job = &catchers[side][tagged];

			if (*job && (*job)->waits)
				continue;
			*job = new_job(RECEIVE, side, 20000);
			(*job)->peer = -1, (*job)->tagged = tagged, (*job)->ignore = ~0ULL;
			post_message(*job);
		}
		check_some_entries(side, sides[side]->txcq);
		check_some_entries(side, sides[side]->rxcq);
	}
	for (struct job *job = jobs; job < next_job; job++) {
		bool is_posted = job->kind == RECEIVE || job->kind == MULTI;

		if (cancels && is_posted && job->waits)
			OK(fi_cancel(&sides[job->side]->ep->fid, job));
		if (job->waits ? cancels || !is_posted : job->kind == MESSAGE && must_arrive(job) && !job->whole)
			open = open ?: job;
	}
	return open;
}

static void settle(bool cancels)
{
	int64_t deadline = now_ms() + PATIENCE_MS;

	for (struct job *job; (job = unsettled(cancels));)
		if (!keep_waiting(deadline))
			FAIL("job %td of kind %d, %zu bytes from %d to %d with flags %#lx, %s", job - jobs, job->kind, job->len,
			     job->side, job->peer, job->flags, job->waits ? "has no entry" : job->taker ? "failed there" : "is lost");
}

static void check_history(void)
{
	for (struct job *job = jobs; job < next_job; job++) {
		CHECK_FILLED(job->buf, job->len, SPOILT);
		check_guards(job->buf, job->len);
		CHECK(!(job->cancelled && job->taker));
		if (job->kind == WRITE && must_arrive(job))
			CHECK_FILLED(job->target, job->len, job - jobs);
		for (struct job *later = job + 1; later < next_job; later++) {
			if (later->kind != job->kind || later->peer != job->peer)
				continue;
			if (job->kind == ADD && !job->failed && !later->failed)
				CHECK(later->side == job->side ? later->word > job->word : later->word != job->word);
			/* Two messages that look alike are taken in order. */
			if (job->taker && later->taker && later->side == job->side && later->tagged == job->tagged &&
			    later->tag == job->tag)
				CHECK(later->taker >= job->taker);
		}
	}
}

static void break_something(void)
{
	static const enum simnic_call calls[] = { SIMNIC_ibv_post_send, SIMNIC_ibv_create_qp, SIMNIC_rdma_accept };

	simnic()->reuse_qp_numbers(below(2));
	simnic()->slow_last_wqe(below(2));
	if (below(2))
		simnic()->drop_connections(below(2));
	else if (below(3))
		simnic()->fail_nth(calls[below(COUNT(calls))], 1 + below(4), ENOMEM);
	else
		simnic()->fail_qps();
}

static void progress_by_itself(struct fi_info *hints)
{
	hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
}

static void run(unsigned seed)
{
	note("seed %u", state = seed);
	next_job = jobs;
	memset(catchers, 0, sizeof(catchers));
	for (int i = 0; i < SIDES; i++) {
		sides[i] = open_rdm(OPTS(.caps = FI_DIRECTED_RECV | FI_SOURCE | FI_ATOMIC | FI_FENCE, .one_cq = i == 1,
					 .threading = i ? FI_THREAD_DOMAIN : FI_THREAD_SAFE,
					 .tune = i == 2 ? progress_by_itself : NULL));
		sources[i] = window_on(sides[i], filled(LONGEST, i), LONGEST, FI_REMOTE_READ);
		words[i] = window_on(sides[i], zeroed(8), 8, REMOTE_ACCESS);
	}
	for (int i = 0; i < SIDES * SIDES; i++)
		CHECK_EQ(addrs[i % SIDES] = learn(sides[i / SIDES], sides[i % SIDES]), i % SIDES);
	for (int step = 0; step < STEPS; step++) {
		int side = below(SIDES), choice = below(100);
		struct job *old = &jobs[below(next_job - jobs + 1)];

		if (choice < 35)
			send_any(side);
		else if (choice < 65)
			receive_any(side, choice < 55 ? RECEIVE : choice < 57 ? MULTI : PEEK);
		else if (choice < 80)
			reach(side, below(2) ? READ : WRITE);
		else if (choice < 85)
			add(side);
		else if (choice < 93 && old < next_job)
			OK(fi_cancel(&sides[old->side]->ep->fid, old));
		else if (choice < 98)
			hold_on_sim(!below(3));
		else if (breaking)
			break_something();
		/* The threads that make connections need a moment. */
		if (!below(10))
			sleep_ms(1);
		for (int reads = below(4); reads; reads--, side = below(SIDES))
			check_some_entries(side, below(2) ? sides[side]->txcq : sides[side]->rxcq);
	}
	hold_on_sim(false);
	if (breaking)
		simnic()->fail_nth(SIMNIC_ANY_CALL, 0, 0);
	settle(false);
	settle(true);
	check_history();
	for (int i = 0; i < SIDES; i++)
		close_rdm(sides[i]);
}

/* WORKLOAD_SEED picks other seeds. */
static void run_seeds(void)
{
	unsigned first = atoi(getenv("WORKLOAD_SEED") ?: "1");

	for (unsigned seed = first; seed < first + (on_sim() ? 3 : 1); seed++)
		run(seed);
}

RDM_TEST(random_workload, .tags = HEAVY)
{
	run_seeds();
}

RDM_TEST(random_workload_in_small_packets, .tags = SIM | HEAVY, .env = { "FI_OFI_RXM_BUFFER_SIZE=1000" })
{
	run(1);
}

RDM_TEST(random_workload_over_breaking_connections, .tags = SIM | HEAVY)
{
	breaking = true;
	run_seeds();
}
