/* Peers in other processes, which are killed, exit early or compute for a long time. */
#include <signal.h>

#include "rdm/rdm.h"

/* What the next child does; it inherits these. */
static struct {
	bool registered, injects, connects, stock;
	int port;
} plan;

static void greet(struct side *side)
{
	void *in = RECV(side, blank(8), 8, 99);

	succeeded(side, SEND(side, filled(8, 1), 8, 99));
	received(side, in, 8, 1);
}

static void send_until_killed(struct peer parent)
{
	struct side *side = rdm_with(parent, OPTS(.buf_size = MIB));

	SEND(side, side->buf, MIB, 1, .desc = plan.registered ? side->desc : NULL);
	meet_turning(parent);
	pause();
}

RDM_TEST(receive_from_a_killed_sender, .tags = RXE)
{
	struct peer children[2];

	for (int i = 0; i < 2; i++) {
		plan.registered = i;
		children[i] = spawn(send_until_killed);
	}
	EACH(child, children) {
		struct side *side = rdm_with(*child, DEFAULTS);

		await_unexpected(side, 1, 0, NULL);
		meet(*child);
		kill_peer(*child);
		failed(side, RECV(side, blank(MIB), MIB, 1));
	}
}

static void idle_until_killed(struct peer parent)
{
	greet(rdm_with(parent, OPTS(.caps = FI_ATOMIC)));
	meet_turning(parent);
	meet(parent);
	pause();
}

RDM_TEST(send_to_a_peer_that_is_then_killed, .tags = RXE)
{
	struct peer child = spawn(idle_until_killed);
	struct side *side = rdm_with(child, OPTS(.caps = FI_ATOMIC, .buf_size = MIB));

	greet(side);
	meet_turning(child);
	meet(child);
	SEND(side, blank(MIB), MIB, .context = CTX(0));
	SEND(side, side->buf, MIB, .desc = side->desc, .context = CTX(1));
	SEND(side, side->buf, 8, .flags = FI_MATCH_COMPLETE, .context = CTX(2));
	POSTED(fi_atomic(side->ep, side->buf, 1, NULL, side->peer, 0, 0, FI_UINT64, FI_SUM, CTX(3)));
	turn_for(50);
	kill_peer(child);
	for (int i = 0; i < 4; i++)
		failed(side, CTX(i));
	failed(side, SEND(side, side->buf, 8, .flags = FI_DELIVERY_COMPLETE));
}

static void live_on_the_port(struct peer parent)
{
	struct name name;

	hear(parent, &name, sizeof(name));
	struct side *side = open_rdm_on_port(plan.port, DEFAULTS);

	side->peer = insert(side, name);
	succeeded(side, SEND(side, filled(LARGE, 1), LARGE));
	received(side, RECV(side, blank(LARGE), LARGE), LARGE, 2);
	meet_turning(parent);
	pause();
}

RDM_TEST(killed_peer_restarts_on_its_address, .tags = RXE)
{
	plan.port = free_port();
	struct peer lives[] = { spawn(live_on_the_port), spawn(live_on_the_port) };
	struct side *side = open_rdm(OPTS(.caps = FI_DIRECTED_RECV));
	struct name name = name_of(&side->ep->fid);

	side->peer = insert(side, socket_name(test_addr(), plan.port));
	EACH(life, lives) {
		tell(*life, &name, sizeof(name));
		await_unexpected(side, 0, 0, NULL);
		received(side, RECV(side, blank(LARGE), LARGE, .addr = &side->peer), LARGE, 1);
		succeeded(side, SEND(side, filled(LARGE, 2), LARGE));
		meet_turning(*life);
		kill_peer(*life);
	}
}

#define LAST_WORDS 200

static size_t last_word_size(unsigned i)
{
	return plan.injects || i % 4 ? 8 : 4000;
}

static void speak_and_exit(struct peer parent)
{
	struct side *side = rdm_with(parent, DEFAULTS);

	if (plan.connects) {
		greet(side);
		meet_turning(parent);
	}
	meet(parent);
	for (unsigned i = 0; i < LAST_WORDS; i++) {
		uint8_t *out = filled(last_word_size(i), i);

		if (plan.injects)
			OK(fi_tinject(side->ep, out, 8, side->peer, 0));
		else
			SEND(side, out, last_word_size(i), .context = CTX(i));
	}
	/* They may have to wait for the receiver, which is about as late as the case's patience. */
	for (int tries = 0; !plan.injects && !has_outcome(side, CTX(LAST_WORDS - 1)) && tries < 500; tries++) {
		turn();
		sleep_ms(20);
	}
	for (unsigned i = 0; !plan.injects && i < LAST_WORDS; i++)
		succeeded(side, CTX(i));
}

/* MPICH has no barrier in MPI_Finalize, so a rank that only sends ends like this. */
RDM_TEST(last_messages_wait_ten_seconds_for_their_reader, .tags = RXE | HEAVY)
{
	struct peer children[4];
	struct side *sides[4];

	for (int i = 0; i < 4; i++) {
		plan.injects = i & 1;
		plan.connects = i & 2;
		children[i] = spawn(speak_and_exit);
	}
	for (int i = 0; i < 4; i++) {
		sides[i] = rdm_with(children[i], DEFAULTS);
		if (i & 2) {
			greet(sides[i]);
			meet_turning(children[i]);
		}
		pause_side(sides[i]);
	}
	EACH(child, children)
		meet(*child);
	sleep_ms(10000);
	EACH(side, sides)
		resume_side(*side);
	for (int i = 0; i < 4; i++) {
		plan.injects = i & 1;
		note("injects %d, connected %d", i & 1, i >> 1);
		for (unsigned word = 0; word < LAST_WORDS; word++) {
			size_t len = last_word_size(word);

			received(sides[i], RECV(sides[i], blank(len), len), len, word);
		}
		join(children[i]);
	}
}

static void compute_then_receive(struct peer parent)
{
	if (plan.stock)
		admit_stock();
	struct side *side = rdm_with(parent, OPTS(.provider = plan.stock ? STOCK : NULL));

	if (plan.connects) {
		greet(side);
		meet_turning(parent);
	}
	sleep_ms(60000);
	meet(parent);
	for (unsigned i = 0; i < LAST_WORDS; i++) {
		size_t len = i < 3 ? size_classes[i] : 8;

		received(side, RECV(side, blank(len), len), len, i);
	}
	meet_turning(parent);
}

static void wait_for_a_slow_peer(bool stock, bool connects)
{
	plan.stock = stock;
	plan.connects = connects;
	struct peer child = spawn(compute_then_receive);
	struct side *side = rdm_with(child, DEFAULTS);

	if (connects) {
		greet(side);
		meet_turning(child);
	}
	for (unsigned i = 0; i < LAST_WORDS; i++) {
		size_t len = i < 3 ? size_classes[i] : 8;

		SEND(side, filled(len, i), len, .context = CTX(i));
	}
	for (int i = 0; i < 550; i++) {
		turn();
		sleep_ms(100);
	}
	meet_turning(child);
	for (unsigned i = 0; i < LAST_WORDS; i++)
		succeeded(side, CTX(i));
	meet_turning(child);
	join(child);
}

#define A_MINUTE .tags = RXE | SLOW, .timeout = 150

RDM_TEST(slow_peer_before_its_first_call, A_MINUTE)
{
	wait_for_a_slow_peer(false, false);
}

RDM_TEST(slow_peer_once_connected, A_MINUTE)
{
	wait_for_a_slow_peer(false, true);
}

RDM_TEST(slow_stock_peer_before_its_first_call, A_MINUTE)
{
	wait_for_a_slow_peer(true, false);
}

RDM_TEST(slow_stock_peer_once_connected, A_MINUTE)
{
	wait_for_a_slow_peer(true, true);
}

/* Both ends run this: messages of each class at once, then RMA and atomics on the other's memory. */
static void converse(struct peer other, bool stock)
{
	struct side *side = rdm_with(other, OPTS(.caps = FI_ATOMIC | FI_SOURCE, .buf_size = LARGE,
						 .provider = stock ? STOCK : NULL));
	struct window mine = { remote(side, 0), fi_mr_key(side->mr) }, theirs;
	uint8_t *copy = filled(LARGE, 2);

	EACH(len, size_classes) {
		void *in = RECV(side, blank(*len), *len), *out = SEND(side, filled(*len, 1), *len);

		CHECK_EQ(received(side, in, *len, 1).source, side->peer);
		succeeded(side, out);
	}
	meet_turning(other);
	tell(other, &mine, sizeof(mine));
	hear(other, &theirs, sizeof(theirs));
	CHECK_EQ(fetch_add(side, theirs, 5), 0);
	CHECK_EQ(fetch_add(side, theirs, 1), 5);
	succeeded(side, post_rma(side, FI_WRITE, copy, LARGE, theirs, 0));
	succeeded(side, post_rma(side, FI_READ, copy = blank(LARGE), LARGE, theirs, 0));
	CHECK_FILLED(copy, LARGE, 2);
	meet_turning(other);
	CHECK_FILLED(side->buf, LARGE, 2);
}

RDM_TEST(pair_of_guests, .tags = PAIR)
{
	converse(other_guest, false);
}

RDM_TEST(pair_of_guests_with_stock, .tags = PAIR)
{
	admit_stock();
	converse(other_guest, role == SERVER);
	converse(other_guest, role == CLIENT);
}

/* The other guest's link loses everything, so that no packet says that the peer has gone. */
RDM_TEST(pair_host_vanishes_in_mid_rendezvous, .tags = PAIR | LAST, .timeout = 90)
{
	struct side *side = rdm_with(other_guest, OPTS(.buf_size = MIB));

	greet(side);
	if (role == CLIENT) {
		SEND(side, blank(MIB), MIB, 1, .context = CTX(1));
		SEND(side, side->buf, MIB, 2, .desc = side->desc, .context = CTX(2));
		meet_turning(other_guest);
		/* The probe leaves within 4 s, and the device then retries for 17. */
		turn_for(PATIENCE_MS - 3000);
		failed(side, CTX(1));
		failed(side, CTX(2));
		return;
	}
	await_unexpected(side, 2, 0, NULL);
	meet_turning(other_guest);
	sleep_ms(200);
	shell("tc qdisc add dev $RUSTVERBS_TEST_NETDEV root netem loss 100%%");
	sleep_ms(2 * PATIENCE_MS - 2000);
	shell("tc qdisc del dev $RUSTVERBS_TEST_NETDEV root");
}
