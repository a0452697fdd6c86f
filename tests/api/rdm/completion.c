/* What a completion means, and where it is reported: levels, counters and selective entries. */
#include "rdm/rdm.h"

#define A_WHILE_MS 60

/* Turns only the sender, unless that gets it nowhere for a while. */
static void complete_with_a_slow_receiver(struct pair p, void *context, uint8_t *target, size_t len)
{
	pause_side(p.b);
	turn_for(A_WHILE_MS);
	if (has_outcome(p.a, context))
		CHECK_FILLED(target, len, 1);
	resume_side(p.b);
	succeeded(p.a, context);
	CHECK_FILLED(target, len, 1);
}

void check_delivery_completion(struct pair p, bool by_default)
{
	EACH(len, size_classes) {
		uint8_t *in = RECV(p.b, blank(*len), *len), *out = filled(*len, 1);

		note("%zu bytes", *len);
		if (by_default)
			POSTED(fi_tsend(p.a->ep, out, *len, NULL, p.a->peer, 0, out));
		else
			SEND(p.a, out, *len, .flags = FI_DELIVERY_COMPLETE);
		complete_with_a_slow_receiver(p, out, in, *len);
		received(p.b, in, *len, 1);

		in = blank(*len);
		post_rma(p.a, FI_WRITE, out, *len, window_on(p.b, in, *len, FI_REMOTE_WRITE), FI_DELIVERY_COMPLETE);
		complete_with_a_slow_receiver(p, out, in, *len);
	}
	/* With no receive posted, a short message is delivered once it waits at its target. */
	succeeded(p.a, SEND(p.a, filled(SMALL, 1), SMALL, .flags = FI_DELIVERY_COMPLETE));
	received(p.b, RECV(p.b, blank(SMALL), SMALL), SMALL, 1);
}

RDM_TEST(delivery_completion_waits_for_the_data)
{
	check_delivery_completion(connected_pair(DEFAULTS), false);
}

/* For longer than the provider's thread waits before it takes packets in for an absent program. */
RDM_TEST(delivery_completion_waits_for_the_receivers_next_call, .tags = HEAVY)
{
	struct pair p = connected_pair(DEFAULTS);
	void *in[3];

	for (int i = 0; i < 3; i++)
		in[i] = RECV(p.b, blank(size_classes[i]), size_classes[i]);
	pause_side(p.b);
	for (int i = 0; i < 3; i++)
		SEND(p.a, filled(size_classes[i], i), size_classes[i], .flags = FI_DELIVERY_COMPLETE, .context = CTX(i));
	turn_for(1500);
	expect_quiet();
	resume_side(p.b);
	for (int i = 0; i < 3; i++) {
		succeeded(p.a, CTX(i));
		received(p.b, in[i], size_classes[i], i);
	}
}

RDM_TEST(delivery_completion_by_default)
{
	check_delivery_completion(connected_pair(OPTS(.tx_flags = FI_DELIVERY_COMPLETE)), true);
}

RDM_TEST(delivery_completion_of_a_stream)
{
	enum { MESSAGES = 200 };
	struct pair p = rdm_pair(OPTS(.tx_flags = FI_DELIVERY_COMPLETE));
	uint8_t *in = blank(MESSAGES), *out = filled(MESSAGES, 1);

	for (int i = 0; i < MESSAGES; i++) {
		RECV(p.b, in + i, 1);
		POSTED(fi_tsend(p.a->ep, out + i, 1, NULL, p.a->peer, 0, out + i));
	}
	for (int i = 0; i < MESSAGES; i++) {
		succeeded(p.a, out + i);
		CHECK_EQ(in[i], out[i]);
		succeeded(p.b, in + i);
	}
}

void check_match_completion(struct pair p)
{
	EACH(len, size_classes) {
		void *out = SEND(p.a, filled(*len, 1), *len, 3, .flags = FI_MATCH_COMPLETE);

		await_unexpected(p.b, 3, 0, NULL);
		turn_for(A_WHILE_MS);
		CHECK(!has_outcome(p.a, out));
		/* It holds up no later send. */
		pass(p.a, p.b, SMALL);
		received(p.b, RECV(p.b, blank(*len), *len, 3), *len, 1);
		succeeded(p.a, out);
	}
}

RDM_TEST(match_completion_waits_for_the_receive)
{
	struct pair p = rdm_pair(DEFAULTS);

	check_match_completion(p);
	void *out = SEND(p.a, blank(0), 0, 3, .flags = FI_MATCH_COMPLETE);

	expect_quiet();
	await_unexpected(p.b, 3, FI_DISCARD, NULL);
	succeeded(p.a, out);
}

RDM_TEST(inject_and_transmit_completion_while_the_wire_stalls, .tags = SIM)
{
	struct pair p = connected_pair(DEFAULTS);

	EACH(len, size_classes) {
		for (int transmit = 0; transmit < 2; transmit++) {
			uint8_t *in = RECV(p.b, blank(*len), *len), *out = filled(*len, 1);

			note("%zu bytes, transmit %d", *len, transmit);
			turn();
			simnic()->hold_delivery(true);
			SEND(p.a, out, *len, .flags = transmit ? FI_TRANSMIT_COMPLETE : FI_INJECT_COMPLETE);
			turn_for(10);
			if (has_outcome(p.a, out)) {
				CHECK(!transmit);
				memset(out, 0, *len);
			}
			simnic()->hold_delivery(false);
			succeeded(p.a, out);
			received(p.b, in, *len, 1);
		}
	}
}

static const uint64_t counted[] = { FI_SEND, FI_RECV, FI_READ, FI_WRITE };
enum { SENDS, RECEIVES, READS, WRITES };
static struct fid_cntr *counters[2][COUNT(counted)];

/* The first endpoint to open gets counters[0]. */
static void bind_counters(struct side *side, struct fid_ep *ep)
{
	struct fid_cntr **mine = counters[counters[0][0] != NULL];

	for (size_t i = 0; i < COUNT(counted); i++)
		OK(fi_ep_bind(ep, &(mine[i] = open_cntr(side, FI_WAIT_UNSPEC))->fid, counted[i]));
}

static void expect_counts(struct fid_cntr **mine, uint64_t (*read)(struct fid_cntr *), const uint64_t *wanted)
{
	for (size_t i = 0; i < COUNT(counted); i++) {
		note("counter %zu", i);
		TURN_UNTIL(read(mine[i]) >= wanted[i]);
		CHECK_EQ(read(mine[i]), wanted[i]);
	}
}

#define COUNTING                                                                        \
	OPTS(.caps = FI_ATOMIC, .before_enable = bind_counters, .tx_bind = FI_SELECTIVE_COMPLETION, \
	     .rx_bind = FI_SELECTIVE_COMPLETION, .buf_size = LARGE)

/* Entries are selective here and none is asked for, so the closing check finds any that is written. */
RDM_TEST(counters_count_each_operation_once)
{
	struct pair p = rdm_pair(COUNTING);
	struct fid_ep *ep = p.a->ep;
	uint64_t addr = remote(p.b, 0), key = fi_mr_key(p.b->mr), one = 1, seen;
	fi_addr_t to = p.a->peer;

	EACH(len, size_classes) {
		OK(fi_trecv(p.b->ep, blank(*len), *len, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
		POSTED(fi_tsend(ep, blank(*len), *len, NULL, to, 0, NULL));
		POSTED(fi_write(ep, blank(*len), *len, NULL, to, addr, key, NULL));
		POSTED(fi_read(ep, blank(*len), *len, NULL, to, addr, key, NULL));
	}
	POSTED(fi_inject(ep, &one, 8, to));
	OK(fi_recv(p.b->ep, blank(8), 8, NULL, FI_ADDR_UNSPEC, NULL));
	POSTED(fi_inject_write(ep, &one, 8, to, addr, key));
	POSTED(fi_atomic(ep, &one, 1, NULL, to, addr, key, FI_UINT64, FI_SUM, NULL));
	POSTED(fi_inject_atomic(ep, &one, 1, to, addr, key, FI_UINT64, FI_SUM));
	POSTED(fi_fetch_atomic(ep, &one, 1, NULL, &seen, NULL, to, addr, key, FI_UINT64, FI_SUM, NULL));
	for (int again = 0; again < 2; again++) {
		expect_counts(counters[0], fi_cntr_read, (uint64_t[]){ 4, 0, 4, 6 });
		expect_counts(counters[1], fi_cntr_read, (uint64_t[]){ 0, 4, 0, 0 });
		expect_quiet();
	}
	expect_counts(counters[0], fi_cntr_readerr, (uint64_t[4]){ 0 });
	pass(p.a, p.b, MEDIUM);
}

RDM_TEST(counters_count_errors_and_wake_their_waiters)
{
	struct pair p = connected_pair(COUNTING);
	uint64_t addr = remote(p.b, 0), key = wrong_key(p.b), one = 1;

	POSTED(fi_write(p.a->ep, &one, 8, NULL, p.a->peer, addr, key, CTX(1)));
	TURN_UNTIL(fi_cntr_wait(counters[0][WRITES], 1, 1) != -FI_ETIMEDOUT || fi_cntr_readerr(counters[0][WRITES]));
	failed(p.a, CTX(1));
	expect_counts(counters[0], fi_cntr_readerr, (uint64_t[]){ 0, 0, 0, 1 });
	POSTED(fi_read(p.a->ep, &one, 8, NULL, p.a->peer, addr, key, CTX(2)));
	failed(p.a, CTX(2));
	POSTED(fi_atomic(p.a->ep, &one, 1, NULL, p.a->peer, addr, key, FI_UINT64, FI_SUM, CTX(3)));
	failed(p.a, CTX(3));
	OK(fi_trecv(p.b->ep, p.b->buf, 1, NULL, FI_ADDR_UNSPEC, 0, 0, CTX(4)));
	POSTED(fi_tinject(p.a->ep, &one, 8, p.a->peer, 0));
	failed_with(p.b, CTX(4), FI_ETRUNC);
	expect_counts(counters[0], fi_cntr_readerr, (uint64_t[]){ 0, 0, 1, 2 });
	expect_counts(counters[0], fi_cntr_read, (uint64_t[]){ 2, 1, 0, 0 });
	expect_counts(counters[1], fi_cntr_readerr, (uint64_t[]){ 0, 1, 0, 0 });
}

RDM_TEST(counters_alone_drive_progress)
{
	struct pair p = rdm_pair(COUNTING);

	pause_side(p.a);
	pause_side(p.b);
	fill(p.a->buf, LARGE, 1);
	OK(fi_recv(p.b->ep, p.b->buf, LARGE, NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_send(p.a->ep, p.a->buf, LARGE, NULL, p.a->peer, NULL));
	EVENTUALLY(fi_cntr_read(counters[0][SENDS]) + fi_cntr_read(counters[1][RECEIVES]) == 2);
	CHECK_FILLED(p.b->buf, LARGE, 1);
}

RDM_TEST(selective_completion_follows_the_default_flags)
{
	struct pair p = rdm_pair(OPTS(.tx_bind = FI_SELECTIVE_COMPLETION, .rx_bind = FI_SELECTIVE_COMPLETION,
				      .tx_flags = FI_COMPLETION, .rx_flags = FI_COMPLETION));

	EACH(len, size_classes) {
		struct iovec in = { blank(*len), *len }, out = { filled(*len, 1), *len };

		OK(fi_trecvmsg(p.b->ep, &(struct fi_msg_tagged){ &in, NULL, 1, FI_ADDR_UNSPEC, 0, 0, CTX(1), 0 }, 0));
		POSTED(fi_tsendmsg(p.a->ep, &(struct fi_msg_tagged){ &out, NULL, 1, p.a->peer, 0, 0, CTX(1), 0 }, 0));
		OK(fi_trecv(p.b->ep, blank(*len), *len, NULL, FI_ADDR_UNSPEC, 0, 0, CTX(2)));
		POSTED(fi_tsend(p.a->ep, out.iov_base, *len, NULL, p.a->peer, 0, CTX(2)));
		succeeded(p.a, CTX(2));
		succeeded(p.b, CTX(2));
		TURN_UNTIL(!memcmp(in.iov_base, out.iov_base, *len));
	}
}

RDM_TEST(every_cq_format)
{
	static const size_t sizes[] = { [FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
					sizeof(struct fi_cq_msg_entry), sizeof(struct fi_cq_data_entry),
					sizeof(struct fi_cq_tagged_entry) };

	for (enum fi_cq_format format = FI_CQ_FORMAT_CONTEXT; format <= FI_CQ_FORMAT_TAGGED; format++) {
		struct side *a = open_rdm(DEFAULTS), *b = open_rdm(OPTS(.format = format, .one_cq = true));
		uint8_t *entries = blank(3 * sizes[format]);

		acquaint(a, b);
		for (int i = 0; i < 3; i++)
			succeeded(a, SEND(a, filled(8, i), 8, 5, .flags = FI_DELIVERY_COMPLETE));
		for (int i = 0; i < 3; i++)
			OK(try_recv(b, (struct op){ blank(8), 8, 5, .context = CTX(i) }));
		read_entries(b->rxcq, entries, sizes[format], 3);
		for (int i = 0; i < 3; i++) {
			struct fi_cq_tagged_entry entry = { 0 };

			memcpy(&entry, entries + i * sizes[format], sizes[format]);
			CHECK_EQ(entry.op_context, CTX(i));
			CHECK_EQ(entry.len, format >= FI_CQ_FORMAT_MSG ? 8 : 0);
			CHECK_EQ(entry.tag, format == FI_CQ_FORMAT_TAGGED ? 5 : 0);
		}
		check_guards(entries, 3 * sizes[format]);
	}
}

/* As MPICH opens one for each window: an endpoint with its own counter on the shared context. */
RDM_TEST(shared_transmit_context)
{
	struct pair p = rdm_pair(DEFAULTS);
	struct fi_info *info = own_info(fi_dupinfo(p.a->info));
	struct fid_stx *stx;

	OK(fi_stx_context(p.a->domain, info->tx_attr, &stx, NULL));
	OWN(stx);
	info->ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
	for (int i = 0; i < 2; i++) {
		struct fid_ep *ep = bound_ep(p.a, info, NULL);
		struct fid_cntr *writes = open_cntr(p.a, FI_WAIT_NONE);

		OK(fi_ep_bind(ep, &stx->fid, 0));
		OK(fi_ep_bind(ep, &writes->fid, FI_READ | FI_WRITE));
		OK(fi_enable(ep));
		POSTED(fi_write(ep, filled(100, i), 100, NULL, p.a->peer, remote(p.b, 0), fi_mr_key(p.b->mr), ep));
		POSTED(fi_read(ep, p.a->buf, 100, NULL, p.a->peer, remote(p.b, 0), fi_mr_key(p.b->mr), ep));
		succeeded(p.a, ep);
		succeeded(p.a, ep);
		CHECK_FILLED(p.a->buf, 100, i);
		CHECK_EQ(fi_cntr_read(writes), 2);
	}
	CHECK_EQ(fi_close(&stx->fid), -FI_EBUSY);
}
