/* Reads and writes: every call, what a target refuses, and the orders between operations. */
#include "rdm/rdm.h"

#define DATA 0xa1b2c3d4

enum call { PLAIN, VECTOR, MESSAGE, CALLS };

static ssize_t rma_by(struct side *side, enum call call, bool read, uint8_t *buf, size_t len,
		      void *desc, struct window at)
{
	struct iovec iov[] = { { buf, len / 3 }, { buf + len / 3, 0 }, { buf + len / 3, len - len / 3 } };
	void *descs[] = { desc, desc, desc };
	struct fi_rma_iov target = { at.addr, len, at.key };
	struct fi_msg_rma msg = { iov, desc ? descs : NULL, 3, side->peer, &target, 1, buf, 0 };

	if (call == MESSAGE)
		return (read ? fi_readmsg : fi_writemsg)(side->ep, &msg, FI_DELIVERY_COMPLETE);
	if (call == VECTOR)
		return (read ? fi_readv : fi_writev)(side->ep, iov, msg.desc, 3, side->peer, at.addr, at.key, buf);
	return read ? fi_read(side->ep, buf, len, desc, side->peer, at.addr, at.key, buf) :
		      fi_write(side->ep, buf, len, desc, side->peer, at.addr, at.key, buf);
}

static void write_and_read_back(struct side *side, uint8_t *target, struct window at)
{
	static const size_t sizes[] = { 0, SMALL, 4000, MEDIUM, LARGE };
	unsigned seed = 0;

	EACH(len, sizes) {
		for (int round = 0; round < 2 * CALLS; round++) {
			uint8_t *buf = round < CALLS ? blank(*len) : side->buf;
			void *desc = round < CALLS ? NULL : side->desc;

			note("%zu bytes, round %d", *len, round);
			fill(buf, *len, ++seed);
			POSTED(rma_by(side, round % CALLS, false, buf, *len, desc, at));
			CHECK_FLAGS(succeeded(side, buf).entry.flags, FI_RMA | FI_WRITE);
			memset(buf, 0, *len);
			POSTED(rma_by(side, round % CALLS, true, buf, *len, desc, at));
			CHECK_FLAGS(succeeded(side, buf).entry.flags, FI_RMA | FI_READ);
			CHECK_FILLED(buf, *len, seed);
			CHECK_FILLED(target, *len, seed);
		}
	}
	check_guards(target, LARGE);
}

RDM_TEST(rma_every_call)
{
	struct pair p = rdm_pair(OPTS(.buf_size = LARGE));
	uint8_t *target = blank(LARGE), *out = filled(192, 99);
	struct window at = window_on(p.b, target, LARGE, REMOTE_ACCESS);

	write_and_read_back(p.a, target, at);
	POSTED(fi_inject_write(p.a->ep, out, 192, p.a->peer, at.addr, at.key));
	memset(out, 0, 192);
	succeeded(p.a, post_rma(p.a, FI_READ, out, 192, at, 0));
	CHECK_FILLED(out, 192, 99);
}

RDM_TEST(rma_to_itself)
{
	struct side *side = open_rdm(OPTS(.buf_size = LARGE));
	uint8_t *target = blank(LARGE);

	side->peer = learn(side, side);
	write_and_read_back(side, target, window_on(side, target, LARGE, REMOTE_ACCESS));
}

RDM_TEST(rma_to_as_many_targets_as_it_advertises)
{
	struct pair p = rdm_pair(DEFAULTS);
	size_t count = p.a->info->tx_attr->rma_iov_limit;
	struct fi_rma_iov *targets = zeroed(count * sizeof(*targets));
	struct iovec iov = { filled(500 * count, 1), 500 * count };
	struct fi_msg_rma msg = { &iov, NULL, 1, p.a->peer, targets, count, CTX(1), 0 };

	for (size_t i = 0; i < count; i++) {
		struct window at = window_on(p.b, blank(500), 500, REMOTE_ACCESS);

		targets[i] = (struct fi_rma_iov){ at.addr, 500, at.key };
	}
	POSTED(fi_writemsg(p.a->ep, &msg, FI_DELIVERY_COMPLETE));
	succeeded(p.a, CTX(1));
	for (size_t i = 0; i < count; i++)
		CHECK_MEM((void *)targets[i].addr, (uint8_t *)iov.iov_base + 500 * i, 500);
	iov.iov_base = blank(iov.iov_len);
	POSTED(fi_readmsg(p.a->ep, &msg, 0));
	succeeded(p.a, CTX(1));
	CHECK_FILLED(iov.iov_base, iov.iov_len, 1);
}

RDM_TEST(write_with_data_takes_no_receive)
{
	struct pair p = connected_pair(OPTS(.caps = FI_SOURCE));
	uint8_t *target = blank(LARGE), *untouched = RECV(p.b, blank(8), 8, .untagged = true);
	struct window at = window_on(p.b, target, LARGE, REMOTE_ACCESS);

	if (on_iwarp()) {
		/* iWARP has no immediate data, and the call must not pretend otherwise. */
		REFUSED(fi_writedata(p.a->ep, p.a->buf, 8, NULL, DATA, p.a->peer, at.addr, at.key, NULL));
		return;
	}
	/* More of them than the receives that an endpoint starts with. */
	for (unsigned i = 0; i < 150; i++) {
		size_t len = i < 3 ? size_classes[i] : i;
		uint8_t *out = filled(len, i);

		if (i < 3 || i % 2) {
			POSTED(fi_writedata(p.a->ep, out, len, NULL, DATA + i, p.a->peer, at.addr, at.key, out));
			succeeded(p.a, out);
		} else {
			POSTED(fi_inject_writedata(p.a->ep, out, len, DATA + i, p.a->peer, at.addr, at.key));
		}
		struct outcome notice = succeeded(p.b, NULL);

		CHECK_FLAGS(notice.entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
		CHECK_EQ(notice.entry.data, DATA + i);
		CHECK_EQ(notice.source, p.b->peer);
		CHECK_FILLED(target, len, i);
	}
	succeeded(p.a, SEND(p.a, filled(8, 1), 8, .untagged = true));
	received(p.b, untouched, 8, 1);
}

RDM_TEST(refused_rma_is_an_error_and_the_endpoint_goes_on)
{
	static const struct {
		const char *what;
		uint64_t direction, access, key_change;
		int64_t offset;
	} rows[] = {
		{ "write, wrong key", FI_WRITE, REMOTE_ACCESS, 0x40000055, 0 },
		{ "read, wrong key", FI_READ, REMOTE_ACCESS, 0x40000055, 0 },
		{ "write past the end", FI_WRITE, REMOTE_ACCESS, 0, 1 },
		{ "read before the start", FI_READ, REMOTE_ACCESS, 0, -1 },
		{ "write without the right", FI_WRITE, FI_REMOTE_READ, 0, 0 },
		{ "read without the right", FI_READ, FI_REMOTE_WRITE, 0, 0 },
	};
	struct pair p = rdm_pair(DEFAULTS), bystanders = { open_rdm(DEFAULTS), p.b };

	bystanders.a->peer = learn(bystanders.a, p.b);
	EACH(row, rows) {
		uint8_t *target = filled(64, 1), *local = filled(64, 2), *waiting = RECV(p.b, blank(8), 8, 5);
		struct window at = window_on(p.b, target, 64, row->access);

		note("%s", row->what);
		at = (struct window){ at.addr + row->offset, at.key ^ row->key_change };
		CHECK_FLAGS(failed(p.a, post_rma(p.a, row->direction, local, 64, at, FI_TRANSMIT_COMPLETE)).entry.flags,
			    FI_RMA | row->direction);
		CHECK_FILLED(target, 64, 1);
		CHECK_FILLED(local, 64, 2);
		check_guards(target, 64);
		succeeded(p.a, SEND(p.a, filled(8, 3), 8, 5));
		received(p.b, waiting, 8, 3);
		pass(p.b, p.a, MEDIUM);
		pass(bystanders.a, bystanders.b, SMALL);
	}
}

#define RXM_ORDERS                                                                                 \
	(FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAW | FI_ORDER_WAS | FI_ORDER_SAW | \
	 FI_ORDER_SAS | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW)

static void ask_for_rxms_orders(struct fi_info *hints)
{
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = RXM_ORDERS;
}

/* Each later operation is short and the one before it long, so that any overtaking shows. */
RDM_TEST(rma_keeps_the_orders_that_rxm_promises)
{
	const size_t len = LARGE, tail = LARGE - 8;
	struct pair p = rdm_pair(OPTS(.tune = ask_for_rxms_orders));
	uint8_t *target = blank(len);
	struct window at = window_on(p.b, target, len, REMOTE_ACCESS), end = { at.addr + tail, at.key };

	CHECK_GE(p.a->info->ep_attr->max_order_raw_size, len);
	CHECK_GE(p.a->info->ep_attr->max_order_waw_size, len);
	/* The first round is queued while the connection is made. */
	for (unsigned round = 0; round < 3; round++) {
		uint8_t *first = post_rma(p.a, FI_WRITE, filled(len, round), len, at, 0);
		uint8_t *seen = post_rma(p.a, FI_READ, blank(8), 8, end, 0);

		succeeded(p.a, seen);
		CHECK_MEM(seen, first + tail, 8);
		succeeded(p.a, first);

		void *in = RECV(p.b, blank(8), 8);

		first = post_rma(p.a, FI_WRITE, filled(len, 10 + round), len, at, 0);
		void *second = post_rma(p.a, FI_WRITE, filled(8, 20 + round), 8, end, 0);
		void *out = SEND(p.a, filled(8, 1), 8);

		received(p.b, in, 8, 1);
		CHECK_FILLED(target, tail, 10 + round);
		CHECK_FILLED(target + tail, 8, 20 + round);
		succeeded(p.a, first);
		succeeded(p.a, second);
		succeeded(p.a, out);
	}
}

RDM_TEST(fence_waits_for_all_before_it)
{
	struct pair p = rdm_pair(OPTS(.caps = FI_FENCE | FI_ATOMIC));
	uint8_t *target = blank(LARGE);
	struct window at = window_on(p.b, target, LARGE, REMOTE_ACCESS);

	EACH(len, size_classes) {
		/* A fenced send carries what the read before it brought. */
		uint8_t *relay = blank(*len), *in = RECV(p.b, blank(*len), *len);

		fill(target, *len, *len);
		post_rma(p.a, FI_READ, relay, *len, at, 0);
		SEND(p.a, relay, *len, .flags = FI_FENCE, .context = CTX(1));
		received(p.b, in, *len, *len);
		succeeded(p.a, relay);
		succeeded(p.a, CTX(1));
	}
	/* The target's CPU runs an atomic and its NIC a read, so only a fence orders the two. */
	uint64_t amount = 5, seen;

	memset(target, 0, sizeof(seen));
	pause_side(p.b);
	POSTED(fi_atomic(p.a->ep, &amount, 1, NULL, p.a->peer, at.addr, at.key, FI_UINT64, FI_SUM, CTX(2)));
	post_rma(p.a, FI_READ, &seen, sizeof(seen), at, FI_FENCE);
	turn_for(20);
	resume_side(p.b);
	succeeded(p.a, &seen);
	CHECK_EQ(seen, amount);
	succeeded(p.a, CTX(2));
}
