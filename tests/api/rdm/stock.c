/* The endpoint beside rxm, over stock verbs and over this provider, each way round. */
#include "rdm/rdm.h"

#define ON_RXM "rustverbs;ofi_rxm"

/* p.a is the native endpoint. */
static struct pair beside(const char *other, uint64_t caps)
{
	struct side *ours = open_rdm(OPTS(.caps = caps, .buf_size = LARGE));

	return acquaint(ours, open_rdm(OPTS(.caps = caps, .buf_size = LARGE, .provider = other)));
}

static struct pair reversed(struct pair p)
{
	return (struct pair){ p.b, p.a };
}

static void send_each_size(struct pair p)
{
	static const size_t sizes[] = { 0, SMALL, 16384, 16385, 131072, 131073, LARGE };

	EACH(len, sizes) {
		for (int round = 0; round < 2; round++) {
			/* Posted for, tagged and unregistered; then unexpected, untagged and registered. */
			struct op send = { round ? p.a->buf : blank(*len), *len, 1ULL << 62, .untagged = round,
					   .flags = FI_REMOTE_CQ_DATA, .data = 0xa1b2c3d4,
					   .desc = round ? p.a->desc : NULL };

			note("%zu bytes from %s, round %d", *len, p.a->info->fabric_attr->prov_name, round);
			fill(send.buf, *len, *len + round);
			if (round) {
				send_op(p.a, send);
				pass(p.a, p.b, 1);
			}
			void *in = RECV(p.b, blank(*len), *len, send.tag, .untagged = round);

			if (!round)
				send_op(p.a, send);
			struct outcome outcome = received(p.b, in, *len, *len + round);

			CHECK_FLAGS(outcome.entry.flags, FI_RECV | FI_REMOTE_CQ_DATA | (round ? FI_MSG : FI_TAGGED));
			CHECK_EQ(outcome.entry.data, send.data);
			CHECK_EQ(outcome.source, p.b->peer);
			succeeded(p.a, send.buf);
		}
	}
}

static void read_and_write(struct pair p)
{
	struct window at = { remote(p.b, 0), fi_mr_key(p.b->mr) };

	EACH(len, size_classes) {
		uint8_t *copy = blank(*len);

		succeeded(p.a, post_rma(p.a, FI_WRITE, filled(*len, *len), *len, at, FI_DELIVERY_COMPLETE));
		succeeded(p.a, post_rma(p.a, FI_READ, copy, *len, at, 0));
		CHECK_FILLED(copy, *len, *len);
		CHECK_FILLED(p.b->buf, *len, *len);
	}
	if (!device_has(DEV_IMMEDIATE_DATA))
		return;
	POSTED(fi_inject_writedata(p.a->ep, "written", 8, 0x01020304, p.a->peer, at.addr, at.key));
	CHECK_EQ(succeeded(p.b, NULL).entry.data, 0x01020304);
	CHECK_MEM(p.b->buf, "written", 8);
}

static void do_everything(struct pair first)
{
	struct pair ways[] = { first, reversed(first) };

	EACH(p, ways) {
		send_each_size(*p);
		read_and_write(*p);
		check_every_atomic(*p);
	}
}

/*
 * After an atomic or a crossed dial, stock posts to a full queue and leaks an identifier.
 * The simulated NIC cannot say whose fault such a thing is, so these cases end without asking it.
 */
static void end_excusing_stock(void)
{
	expect_quiet();
	close_all();
	exit(0);
}

#define STOCK_TEST(id, ...)                                \
	static void id(void);                              \
	RDM_TEST(stock_##id, .tags = HEAVY, __VA_ARGS__)   \
	{                                                  \
		admit_stock();                             \
		id();                                      \
	}                                                  \
	static void id(void)

STOCK_TEST(is_dialled)
{
	do_everything(beside(STOCK, FI_ATOMIC | FI_SOURCE));
	end_excusing_stock();
}

STOCK_TEST(dials)
{
	do_everything(reversed(beside(STOCK, FI_ATOMIC | FI_SOURCE)));
	end_excusing_stock();
}

STOCK_TEST(rxm_over_this_provider)
{
	do_everything(beside(ON_RXM, FI_ATOMIC | FI_SOURCE));
}

STOCK_TEST(with_intel_mpis_settings, .needs = DEV_SHARED_RECEIVES | DEV_RNR_RETRY,
	   .env = { "FI_OFI_RXM_BUFFER_SIZE=32768", "FI_OFI_RXM_SAR_LIMIT=262144", "FI_OFI_RXM_USE_SRX=1" })
{
	struct pair p = beside(STOCK, FI_SOURCE);

	/* After a long unexpected message, rxm of libfabric 2.1 posts one receive too many to stock. */
	if (on_sim())
		simnic()->excuse_full_srq(fi_version() >= FI_VERSION(2, 0));
	send_each_size(p);
	send_each_size(reversed(p));
}

/* Stock dials inside the call that answers -FI_EAGAIN. Which side gives way depends on the ports. */
STOCK_TEST(dials_at_the_same_time)
{
	for (int round = 0; round < 4; round++) {
		int ports[] = { free_port(), free_port() };
		struct side *ours = open_rdm_on_port(ports[round % 2], DEFAULTS);
		struct pair p = acquaint(ours, open_rdm_on_port(ports[!(round % 2)], OPTS(.provider = STOCK)));

		if (round >= 2)
			CHECK_EQ(try_send(p.b, (struct op){ 0 }), -FI_EAGAIN);
		check_dialling_at_once(p, 0);
	}
	end_excusing_stock();
}

/* Far more than either side's receives or credits. */
STOCK_TEST(streams)
{
	enum { MESSAGES = 1500 };
	struct pair first = beside(STOCK, 0), ways[] = { first, reversed(first) };
	uint32_t in;

	EACH(p, ways) {
		for (uint32_t i = 0; i < MESSAGES; i++)
			POSTED(fi_tinject(p->a->ep, &i, sizeof(i), p->a->peer, 0));
		for (uint32_t i = 0; i < MESSAGES; i++) {
			succeeded(p->b, RECV(p->b, &in, sizeof(in)));
			CHECK_EQ(in, i);
		}
	}
}

STOCK_TEST(gets_true_completion_levels)
{
	struct pair p = beside(STOCK, 0);

	pass(p.a, p.b, 1);
	check_delivery_completion(p, false);
	check_match_completion(p);
	/* Stock tells of a match only by reading the message, and it cannot read an empty one. */
	failed_with(p.a, SEND(p.a, blank(0), 0, .flags = FI_MATCH_COMPLETE), FI_EOPNOTSUPP);
	end_excusing_stock();
}

STOCK_TEST(sender_is_released_by_truncation_and_discard)
{
	struct pair p = reversed(beside(STOCK, 0));

	EACH(len, size_classes) {
		void *in = RECV(p.b, blank(10), 10);

		succeeded(p.a, SEND(p.a, filled(*len, 1), *len));
		CHECK_EQ(failed_with(p.b, in, FI_ETRUNC).entry.olen, *len - 10);
		CHECK_FILLED(in, 10, 1);
		check_guards(in, 10);
		void *out = SEND(p.a, filled(*len, 1), *len);

		await_unexpected(p.b, 0, FI_DISCARD, NULL);
		succeeded(p.a, out);
	}
	pass(p.a, p.b, MEDIUM);
}

STOCK_TEST(stranger_is_named)
{
	check_stranger_is_named(open_rdm(OPTS(.caps = FI_SOURCE | FI_SOURCE_ERR)), open_rdm(OPTS(.provider = STOCK)),
				MEDIUM, false);
}

/* Stock reads a large message into all of a receive's buffers at once. */
STOCK_TEST(vectors_cross, .needs = DEV_READ_VECTORS)
{
	struct pair first = beside(STOCK, 0), ways[] = { first, reversed(first) };

	EACH(p, ways) {
		EACH(len, size_classes) {
			uint8_t *out = filled(*len, 1), *in = blank(*len);
			size_t third = *len / 3, half = *len / 2;
			struct iovec from[] = { { out, third }, { out + third, 1 }, { out + third + 1, *len - third - 1 } };
			struct iovec into[] = { { in, half }, { in + half, *len - half } };

			OK(fi_trecvv(p->b->ep, into, NULL, 2, FI_ADDR_UNSPEC, 0, 0, in));
			POSTED(fi_tsendv(p->a->ep, from, NULL, 3, p->a->peer, 0, out));
			received(p->b, in, *len, 1);
			succeeded(p->a, out);
		}
	}
}
