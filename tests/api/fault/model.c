/*
 * Seeded random operations against a model of the promise: each accepted operation that is
 * owed a completion gets exactly one, in order, with its own context and flags.
 */
#include "traffic.h"

#define MOST_OPS 4096
/* Sends and receives each have a cell of the buffer; RMA goes to the bytes after those. */
#define CELL 96
#define RMA_AT (2 * MOST_OPS * CELL)

struct op {
	uint64_t flags;
	bool owed, injected;
};

/* Operations before `settled` are over. An operation's context is its address. */
struct queue {
	struct op ops[MOST_OPS];
	int posted, settled;
};

struct end {
	struct side *side;
	struct queue tx, rx;
	uint32_t sent, received; /* messages, which carry their number */
	bool told;               /* FI_SHUTDOWN has been read */
};

static struct world {
	struct end ends[2];
	unsigned short random[3];
	bool connected, selective, broken;
} w;

static struct end *other(struct end *end)
{
	return &w.ends[end == w.ends];
}

static unsigned pick(unsigned choices)
{
	return nrand48(w.random) % choices;
}

static uint64_t maybe(uint64_t flag)
{
	return pick(2) ? flag : 0;
}

static size_t message_len(uint32_t number)
{
	return 4 + number * 7 % 60;
}

static void record(struct queue *queue, ssize_t result, struct op op)
{
	if (!result)
		queue->ops[queue->posted++] = op;
	else if (result != -FI_EAGAIN && !w.broken)
		FAIL("refused on a sound endpoint: %s", fi_strerror(-result));
}

static void receive(struct end *end)
{
	struct queue *rx = &end->rx;

	if (rx->posted < MOST_OPS)
		record(rx, recv_with(end->side, (MOST_OPS + rx->posted) * CELL, CELL, &rx->ops[rx->posted], FI_COMPLETION),
		       (struct op){ FI_MSG | FI_RECV, .owed = true });
}

static void send_message(struct end *end, uint64_t flags, bool injected)
{
	struct side *side = end->side;
	struct queue *tx = &end->tx;
	uint8_t *cell = side->buf + tx->posted * CELL;
	size_t len = message_len(end->sent);

	/* The model follows neither a dropped datagram nor an iWARP send that finds no receive. */
	if (!(w.connected && device_has(DEV_RNR_RETRY)) && (int)end->sent >= other(end)->rx.posted)
		return;
	fill(cell, len, end->sent);
	ssize_t result = injected ? fi_inject(side->ep, cell, len, side->peer) :
				    send_with(side, tx->posted * CELL, len, &tx->ops[tx->posted], flags);

	if (injected || flags & FI_INJECT)
		memset(cell, 0, len);
	end->sent += !result;
	record(tx, result, (struct op){ FI_MSG | FI_SEND, !injected && (!w.selective || flags & FI_COMPLETION), injected });
}

static void access_memory(struct end *end, uint64_t flags, bool wrong_key)
{
	struct queue *tx = &end->tx;
	struct rma rma = { pick(2) ? FI_READ : FI_WRITE, RMA_AT, 1 + pick(2000), &tx->ops[tx->posted], flags,
			   .wrong_key = wrong_key };

	record(tx, rma_with(end->side, other(end)->side, rma),
	       (struct op){ FI_RMA | rma.op, .owed = !w.selective || flags & FI_COMPLETION });
}

static void settle(struct end *end, const struct fi_cq_err_entry *entry)
{
	struct queue *queue = entry->flags & FI_RECV ? &end->rx : &end->tx;
	struct op *op = &queue->ops[queue->settled];

	CHECK(w.broken || !entry->err);
	/* Whatever this entry passes over must have been owed nothing. */
	for (;; op++) {
		CHECK(op < &queue->ops[queue->posted]);
		if (entry->op_context == (!op->injected ? op : end->side->ep ? end->side->ep->fid.context : NULL))
			break;
		CHECK(!op->owed);
	}
	queue->settled = op - queue->ops + 1;
	CHECK(op->owed || entry->err);
	CHECK_EQ(entry->flags & ~FI_REMOTE_CQ_DATA, op->flags);
	if (queue == &end->rx && !entry->err) {
		CHECK_EQ(entry->len, message_len(end->received));
		CHECK_FILLED(end->side->buf + (MOST_OPS + (op - queue->ops)) * CELL, entry->len, end->received++);
	}
}

static bool read_cq(struct end *end, struct fid_cq *cq)
{
	struct fi_cq_data_entry entries[20];
	struct fi_cq_err_entry entry = { 0 };
	ssize_t count = fi_cq_read(cq, entries, 1 + pick(COUNT(entries)));

	if (count == -FI_EAVAIL) {
		CHECK_EQ(fi_cq_readerr(cq, &entry, 0), 1);
		CHECK_GE(entry.err, 1);
		settle(end, &entry);
		return true;
	}
	CHECK(count > 0 || count == -FI_EAGAIN);
	for (ssize_t i = 0; i < count; i++)
		settle(end, memcpy(&entry, &entries[i], sizeof(*entries)));
	return count > 0;
}

static bool read_cqs(struct end *end)
{
	return read_cq(end, end->side->txcq) + read_cq(end, end->side->rxcq);
}

static void read_eq(struct end *end)
{
	struct fid *fid;
	int notice = poll_notice(end->side->eq, &fid);

	CHECK(!notice || (notice == FI_SHUTDOWN && w.broken && !end->told));
	end->told |= notice;
}

/* Gives every message to this end a receive, and says whether all have arrived. */
static bool turn(struct end *end)
{
	if (end->rx.posted < (int)other(end)->sent)
		receive(end);
	read_cqs(end);
	read_eq(end);
	return end->received == other(end)->sent;
}

static void release_delivery(void)
{
	if (on_sim())
		simnic()->hold_delivery(false);
}

static void break_connection(struct end *end)
{
	unsigned how = pick(on_sim() ? 3 : 2);
	int posted = end->tx.posted;

	if (how == 0)
		access_memory(end, 0, true);
	/* Otherwise fi_shutdown would spend its whole patience on sends that cannot arrive. */
	if (how == 1) {
		release_delivery();
		EVENTUALLY((read_cqs(end), turn(other(end))));
	}
	w.broken |= how || end->tx.posted > posted;
	if (how == 1)
		OK(fi_shutdown(end->side->ep, 0));
	if (how == 2)
		simnic()->drop_connections(pick(2));
}

/* Soft-RoCE stalls for good if it has to send a fenced request again while a later read is out. */
static uint64_t usable_fence(void)
{
	return on_sim() ? FI_FENCE : 0;
}

static uint64_t usable_data(void)
{
	return device_has(DEV_IMMEDIATE_DATA) ? FI_REMOTE_CQ_DATA : 0;
}

static void step(void)
{
	struct end *end = &w.ends[pick(2)];
	uint64_t flags = maybe(FI_COMPLETION) | maybe(FI_MORE);
	unsigned choice = pick(100);

	if (choice < 30)
		receive(end);
	else if (choice < 50)
		send_message(end, flags | maybe(FI_INJECT) | (maybe(FI_REMOTE_CQ_DATA) & usable_data()), false);
	else if (choice < 60)
		send_message(end, 0, true);
	else if (choice < 72 && w.connected)
		access_memory(end, flags | (maybe(FI_FENCE) & usable_fence()), false);
	else if (choice < 94)
		read_cq(end, pick(2) ? end->side->txcq : end->side->rxcq);
	else if (choice < 97)
		read_eq(end);
	else if (on_sim())
		simnic()->hold_delivery(pick(2));
}

static bool is_over(void)
{
	bool delivered = turn(&w.ends[0]) + turn(&w.ends[1]) == 2;

	return w.broken ? w.ends[0].told && w.ends[1].told : delivered;
}

static void finish(void)
{
	release_delivery();
	EVENTUALLY(is_over());
	w.broken = true;
	for (struct end *end = w.ends; end < w.ends + 2; end++) {
		CLOSE(end->side->ep);
		end->side->ep = NULL;
		while (read_cqs(end))
			continue;
		for (int i = end->tx.settled; i < end->tx.posted; i++)
			CHECK(!end->tx.ops[i].owed);
		if (!end->side->srx)
			CHECK_EQ(end->rx.settled, end->rx.posted);
	}
	close_all();
}

static void bind_counter(struct side *side, struct fid_ep *ep)
{
	OK(fi_ep_bind(ep, &open_cntr(side, FI_WAIT_NONE)->fid, FI_SEND | FI_RECV));
}

static void play(unsigned seed, int steps)
{
	note("seed %u", seed);
	w = (struct world){ .random = { seed, seed, 0x330e }, .connected = type_of_row(seed % 4 == 0) == FI_EP_MSG };
	w.selective = pick(2);
	struct opts opts = { .caps = w.connected ? FI_RMA : 0, .buf_size = RMA_AT + 2000,
			     .tx_bind = w.selective ? FI_SELECTIVE_COMPLETION : 0 };

	opts.threading = pick(2) ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
	opts.tx_size = 1 + pick(40);
	opts.rx_size = 1 + pick(40);
	opts.cq_size = 1 + pick(8);
	opts.one_cq = pick(2);
	opts.srx = shared_if(!pick(3));
	opts.before_enable = pick(4) ? NULL : bind_counter;
	struct pair p = w.connected ? msg_pair(&opts) : dgram_pair(&opts);
	int break_at = w.connected && seed % 2 ? (int)pick(steps) : -1;

	w.ends[0].side = p.a;
	w.ends[1].side = p.b;
	for (int i = 0; i < steps; i++) {
		if (i == break_at)
			break_connection(&w.ends[pick(2)]);
		step();
	}
	finish();
}

TEST(model_short_sequences)
{
	for (unsigned seed = 0; seed < 8; seed++)
		play(seed, 400);
}

TEST(model_long_sequences, .tags = SIM | HEAVY, .timeout = 180)
{
	for (unsigned seed = 100; seed < 400; seed++)
		play(seed, MOST_OPS - 1);
}
