/* Nothing waits for ever behind something else, and a burst takes a bounded share of memory. */
#include "heap.h"
#include "rdm/rdm.h"

/* The endpoint's thread has taken the message in by the time of the receiver's one read. */
RDM_TEST(read_that_gives_a_message_also_acknowledges_it, .tags = HEAVY)
{
	for (int expected = 0; expected < 2; expected++) {
		struct pair p = connected_pair(DEFAULTS);
		uint8_t *in = blank(SMALL);

		/* An endpoint's first receives take another path. */
		turn();
		if (expected)
			RECV(p.b, in, SMALL);
		pause_side(p.b);
		void *out = SEND(p.a, filled(SMALL, 1), SMALL, .flags = FI_DELIVERY_COMPLETE);

		sleep_ms(1200);
		if (!expected)
			RECV(p.b, in, SMALL);
		expect_completion(p.b->rxcq, in);
		succeeded(p.a, out);
	}
}

RDM_TEST(arrivals_do_not_hide_a_send_on_the_same_cq, .tags = SIM)
{
	struct pair p = connected_pair(OPTS(.one_cq = true));
	struct fi_cq_tagged_entry entry = { 0 };

	OK(fi_tsend(p.a->ep, NULL, 0, NULL, p.a->peer, 1, CTX(1)));
	for (int reads = 0; entry.op_context != CTX(1); reads++) {
		CHECK_LE(reads, 4);
		OK(fi_trecv(p.a->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, CTX(2)));
		OK(fi_tinject(p.b->ep, NULL, 0, p.b->peer, 0));
		entry = next_completion(p.a->txcq);
	}
	turn_for(10);
	forget_outcomes(p.a);
}

RDM_TEST(burst_to_many_peers_takes_few_buffers_and_blocks_none, .tags = SIM | HEAVY, .needs = DEV_RNR_RETRY)
{
	enum { PEERS = 40, EACH_PEER = 7 };
	struct side *hub = open_rdm(DEFAULTS), *peers[PEERS];
	fi_addr_t addrs[PEERS];
	uint8_t *out = blank(128 * KIB);

	for (int i = 0; i < PEERS; i++) {
		acquaint(hub, peers[i] = open_rdm(DEFAULTS));
		addrs[i] = hub->peer;
		pass(hub, peers[i], 8);
	}
	int64_t before = heap().bytes - simnic()->heap_bytes();

	simnic()->hold_delivery(true);
	for (int i = 0; i < PEERS; i++) {
		uint64_t posts = simnic()->calls(SIMNIC_ibv_post_send);

		for (int j = 0; j < EACH_PEER; j++)
			SEND(hub, out, 128 * KIB, .addr = &addrs[i]);
		CHECK_GE(simnic()->calls(SIMNIC_ibv_post_send), posts + 2);
	}
	CHECK_LE(heap().bytes - simnic()->heap_bytes() - before, 24 * MIB);
	simnic()->hold_delivery(false);
	for (int i = 0; i < PEERS * EACH_PEER; i++)
		succeeded(hub, out);
}

/* rxm cannot be told to keep its data, so it is left to wait, as it would for another rxm. */
RDM_TEST(rxm_cannot_flood_a_program_that_computes, .tags = SIM | HEAVY)
{
	admit_stock();
	struct side *ours = open_rdm(DEFAULTS);
	struct pair p = acquaint(open_rdm(OPTS(.provider = STOCK)), ours);
	struct op op = { .buf = blank(16 * KIB), 16 * KIB };
	size_t sent = 0;

	pass(p.a, p.b, 1);
	pause_side(p.b);
	for (int64_t until = now_ms() + 2500; sent < 200 * MIB && keep_waiting(until); turn())
		for (; sent < 200 * MIB && !try_send(p.a, op); until = now_ms() + 2500)
			sent += op.len;
	CHECK_GE(sent, 64 * MIB);
	CHECK_LE(sent, 170 * MIB);
	resume_side(p.b);
	for (; sent; sent -= op.len) {
		succeeded(p.b, RECV(p.b, op.buf, op.len));
		succeeded(p.a, op.buf);
	}
}
