/* Nothing is lost, doubled or stuck when peers dial at once, restart, close or flood. */
#include "rdm/rdm.h"

static int port_of_side(struct side *side)
{
	return port_of(name_of(&side->ep->fid).bytes);
}

void check_dialling_at_once(struct pair p, int head_start_ms)
{
	struct side *sides[] = { p.a, p.b };

	for (int i = 0; i < 3; i++) {
		EACH(side, sides) {
			SEND(*side, filled(size_classes[i], i), size_classes[i], .context = CTX(i));
			sleep_ms(i ? 0 : head_start_ms);
		}
	}
	for (int i = 0; i < 3; i++) {
		EACH(side, sides)
			received(*side, RECV(*side, blank(size_classes[i]), size_classes[i]), size_classes[i], i);
		EACH(side, sides)
			succeeded(*side, CTX(i));
	}
}

RDM_TEST(both_sides_dial_at_once)
{
	for (int round = 0; round < 8; round++) {
		struct pair p = rdm_pair(DEFAULTS);

		check_dialling_at_once(round % 2 ? p : (struct pair){ p.b, p.a }, round / 2);
	}
}

RDM_TEST(all_dial_all_at_once)
{
	enum { SIDES = 6 };
	struct side *sides[SIDES];
	uint8_t in[SIDES][SIDES];

	EACH(side, sides)
		*side = open_rdm(OPTS(.caps = FI_DIRECTED_RECV, .av_type = FI_AV_TABLE));
	EACH(side, sides)
		EACH(other, sides)
			learn(*side, *other);
	for (fi_addr_t from = 0; from < SIDES; from++) {
		for (fi_addr_t to = 0; to < SIDES; to++) {
			RECV(sides[to], &in[to][from], 1, .addr = &from);
			POSTED(fi_tinject(sides[from]->ep, &(uint8_t){ from * SIDES + to }, 1, to, 0));
		}
	}
	for (int from = 0; from < SIDES; from++) {
		for (int to = 0; to < SIDES; to++) {
			succeeded(sides[to], &in[to][from]);
			CHECK_EQ(in[to][from], from * SIDES + to);
		}
	}
}

RDM_TEST(send_to_a_port_where_nobody_listens)
{
	struct pair p = rdm_pair(OPTS(.caps = FI_ATOMIC)), others = { p.a, open_rdm(DEFAULTS) };
	fi_addr_t alive = learn(p.a, others.b);
	int port = port_of_side(p.b);
	struct window at = { remote(p.b, 0), fi_mr_key(p.b->mr) };

	close_rdm(p.b);
	for (int i = 0; i < 3; i++)
		OK(try_send(p.a, (struct op){ blank(size_classes[i]), size_classes[i], .context = CTX(i) }));
	OK(fi_read(p.a->ep, p.a->buf, 8, NULL, p.a->peer, at.addr, at.key, CTX(3)));
	OK(fi_atomic(p.a->ep, p.a->buf, 1, NULL, p.a->peer, at.addr, at.key, FI_UINT64, FI_SUM, CTX(4)));
	/* Another peer is served meanwhile. */
	succeeded(p.a, SEND(p.a, filled(8, 1), 8, .addr = &alive));
	received(others.b, RECV(others.b, blank(8), 8), 8, 1);
	for (int i = 0; i < 5; i++)
		failed(p.a, CTX(i));
	/* The next send dials again. */
	pass(p.a, open_rdm_on_port(port, DEFAULTS), SMALL);
}

RDM_TEST(send_to_an_address_with_no_route, .tags = SIM)
{
	struct side *side = open_rdm(DEFAULTS);

	side->peer = insert(side, socket_name(unreachable_addr(), 4711));
	OK(try_send(side, (struct op){ side->buf, .len = 8 }));
	failed(side, side->buf);
}

RDM_TEST(peer_restarts_on_its_address)
{
	struct side *steady = open_rdm(OPTS(.caps = FI_SOURCE));
	int port = free_port();

	for (int life = 0; life < 4; life++) {
		struct side *other = open_rdm_on_port(port, DEFAULTS);

		other->peer = learn(other, steady);
		if (!life)
			steady->peer = learn(steady, other);
		/* Either may speak first, and the steady side may not have seen the old one go. */
		if (life % 2) {
			turn_for(100);
			pass(steady, other, MEDIUM);
		}
		CHECK_EQ(pass(other, steady, MEDIUM).source, steady->peer);
		pass(steady, other, SMALL);
		close_rdm(other);
	}
}

/* The survivor's operations each end once, and those that succeed have the right bytes. */
static void close_in_flight(int turns, bool sender_closes)
{
	struct pair p = connected_pair(OPTS(.buf_size = LARGE));
	static const size_t lens[] = { SMALL, MEDIUM, LARGE, LARGE, SMALL, MIB };
	uint8_t *in[COUNT(lens)];

	note("after %d turns, the sender closes %d", turns, sender_closes);
	fill(p.a->buf, LARGE, 3);
	for (size_t i = 0; i < COUNT(lens); i++) {
		in[i] = RECV(p.b, blank(lens[i]), lens[i], i);
		SEND(p.a, i == 3 ? p.a->buf : filled(lens[i], i), lens[i], i, .desc = i == 3 ? p.a->desc : NULL,
		     .context = CTX(i));
	}
	while (turns--)
		turn();
	close_rdm(sender_closes ? p.a : p.b);
	turn_for(50);
	for (size_t i = 0; i < COUNT(lens); i++) {
		if (!sender_closes) {
			outcome_of(p.a, CTX(i));
			continue;
		}
		bool sent = has_outcome(p.a, CTX(i)) && !outcome_of(p.a, CTX(i)).entry.err;

		/* A receive whose message never began is still waiting. */
		if (!sent && !has_outcome(p.b, in[i]))
			fi_cancel(&p.b->ep->fid, in[i]);
		if (!(sent ? succeeded : outcome_of)(p.b, in[i]).entry.err)
			CHECK_FILLED(in[i], lens[i], i);
		check_guards(in[i], lens[i]);
	}
	forget_outcomes(sender_closes ? p.a : p.b);
}

RDM_TEST(sender_closes_with_traffic_in_flight, .tags = HEAVY)
{
	for (int turns = 0; turns < 4; turns++)
		close_in_flight(turns, true);
}

RDM_TEST(receiver_closes_with_traffic_in_flight)
{
	for (int turns = 0; turns < 4; turns++)
		close_in_flight(turns, false);
}

RDM_TEST(connection_breaks_under_waiting_messages, .tags = SIM)
{
	for (int passive = 0; passive < 2; passive++) {
		struct pair p = connected_pair(DEFAULTS);
		void *waiting = RECV(p.b, blank(8), 8, 3), *large = SEND(p.a, filled(MIB, 1), MIB, 1);

		succeeded(p.a, SEND(p.a, filled(SMALL, 2), SMALL, 2));
		await_unexpected(p.b, 2, 0, NULL);
		simnic()->drop_connections(passive);
		failed(p.a, large);
		failed(p.b, RECV(p.b, blank(MIB), MIB, 1));
		/* What had arrived whole stays, and so does a receive for any source. */
		received(p.b, RECV(p.b, blank(SMALL), SMALL, 2), SMALL, 2);
		succeeded(p.a, SEND(p.a, filled(8, 3), 8, 3));
		received(p.b, waiting, 8, 3);
	}
}

RDM_TEST(device_dies_under_traffic, .tags = SIM)
{
	struct pair p = connected_pair(DEFAULTS);
	void *large = SEND(p.a, filled(MIB, 1), MIB, 1), *waiting = RECV(p.b, blank(8), 8, 2);

	await_unexpected(p.b, 1, 0, NULL);
	simnic()->device_fatal();
	failed(p.a, large);
	failed(p.b, waiting);
}

/* The flood goes on until its sender is told to wait, or has sent this much. */
static void flood(size_t len, unsigned most)
{
	struct pair p = connected_pair(DEFAULTS);
	struct side *awaited = open_rdm(DEFAULTS);
	uint8_t *out = filled(len, 1), *in = blank(len);
	unsigned sent = 0;

	for (int refusals = 0; sent < most && refusals < 200;) {
		ssize_t result = try_send(p.a, (struct op){ out, len, 1, .flags = FI_REMOTE_CQ_DATA, .data = sent });

		if (result == -FI_EAGAIN) {
			turn_for(1);
			refusals++;
			continue;
		}
		OK(result);
		sent++;
		refusals = 0;
	}
	note("%u messages of %zu bytes", sent, len);
	awaited->peer = learn(awaited, p.b);
	EACH(size, size_classes)
		pass(awaited, p.b, *size);
	for (unsigned i = 0; i < sent; i++) {
		CHECK_EQ(succeeded(p.b, RECV(p.b, in, len, 1)).entry.data, i);
		CHECK(!memcmp(in, out, len));
		succeeded(p.a, out);
	}
}

RDM_TEST(flood_does_not_block_another_peer, .tags = HEAVY)
{
	flood(8, 6000);
	flood(MEDIUM, 100);
}

/* More than the provider keeps for unexpected messages. */
RDM_TEST(flood_past_the_bound_on_unexpected_bytes, .tags = SIM | HEAVY)
{
	flood(16000, 10000);
}

RDM_TEST(wanted_message_behind_a_flood_from_the_same_peer, .tags = HEAVY)
{
	enum { MESSAGES = 1500 };
	struct pair p = connected_pair(DEFAULTS);
	uint32_t in;

	for (uint32_t i = 0; i < MESSAGES; i++)
		POSTED(fi_tinject(p.a->ep, &i, sizeof(i), p.a->peer, i));
	for (uint32_t i = MESSAGES; i--;) {
		succeeded(p.b, RECV(p.b, &in, sizeof(in), i));
		CHECK_EQ(in, i);
	}
}

static void *close_endpoint(void *side)
{
	close_rdm(side);
	return NULL;
}

/* The form of the case in processes.c that the simulated NIC can run. */
RDM_TEST(injects_outlive_their_endpoint)
{
	enum { MESSAGES = 200 };

	for (int connected = 0; connected < 2; connected++) {
		struct pair p = connected ? connected_pair(DEFAULTS) : rdm_pair(DEFAULTS);
		uint32_t in;

		pause_side(p.a);
		pause_side(p.b);
		for (uint32_t i = 0; i < MESSAGES; i++)
			OK(fi_tinject(p.a->ep, &i, sizeof(i), p.a->peer, 0));
		pthread_t closer = start_thread(close_endpoint, p.a);

		sleep_ms(200);
		resume_side(p.b);
		for (uint32_t i = 0; i < MESSAGES; i++) {
			succeeded(p.b, RECV(p.b, &in, sizeof(in)));
			CHECK_EQ(in, i);
		}
		TURN_UNTIL(!pthread_tryjoin_np(closer, NULL));
	}
}
