/* No bytes from a peer crash the process, disturb another peer or reach memory that was not given. */
#include "heap.h"
#include "rdm/impostor.h"

#define REGION 64
#define HOSTILE_TAG 0x666

/* An endpoint with a region that peers may only read, and an honest peer. */
struct victim {
	struct side *side, *honest;
	uint8_t *region;
	struct window readable;
};

static struct victim open_victim(void)
{
	struct pair p = connected_pair(OPTS(.caps = FI_ATOMIC | FI_SOURCE));
	struct victim v = { .side = p.a, .honest = p.b, .region = filled(REGION, 1) };

	v.readable = window_on(v.side, v.region, REGION, FI_REMOTE_READ);
	return v;
}

static void check_unharmed(struct victim *v)
{
	CHECK_FILLED(v->region, REGION, 1);
	check_guards(v->region, REGION);
	pass(v->honest, v->side, SMALL);
	pass(v->side, v->honest, SMALL);
}

/* A receive that waited for a peer who has now gone ends once, by its message or by a cancel. */
static struct outcome settle(struct side *side, uint8_t *in, size_t len)
{
	turn_for(2);
	if (!has_outcome(side, in))
		fi_cancel(&side->ep->fid, in);
	struct outcome outcome = outcome_of(side, in);

	CHECK_LE(outcome.entry.len, len);
	check_guards(in, len);
	return outcome;
}

RDM_TEST(impostor_that_keeps_the_rules_is_served)
{
	struct victim v = open_victim();
	struct impostor *peer = dial_as_stock(v.side);
	struct packet packet = packet_for(peer, (struct packet){ .op = OP_TAGGED, .len = 8, .tag = 5,
								 .flags = ~(1u << 17) });
	fi_addr_t addr = insert(v.side, peer->name);

	fill(packet.buffers, 8, 1);
	CHECK(say(peer, &packet, HEADER_SIZE + 8));
	struct outcome outcome = received(v.side, RECV(v.side, blank(8), 8, 5), 8, 1);

	CHECK_EQ(outcome.source, addr);
	/* The packet's other flags stay out of the entry. */
	CHECK_EQ(outcome.entry.flags, FI_TAGGED | FI_RECV);
}

RDM_TEST(hostile_connection_data_is_refused)
{
	static const struct {
		size_t len, at;
		uint8_t value;
	} rows[] = { { 0, 0, 1 },  { 1, 0, 1 },  { 23, 0, 1 }, { 24, 0, 9 },
		     { 24, 1, 1 }, { 24, 2, 0 }, { 24, 3, 0 }, { 24, 11, 0xff } };
	struct victim v = open_victim();
	uint8_t data[55];

	EACH(row, rows) {
		struct request request = plain_request();

		note("%zu bytes, with %#x at %zu", row->len, row->value, row->at);
		memcpy(data, &request, sizeof(request));
		data[row->at] = row->value;
		CHECK(!dial_with(v.side, data, row->len, NULL));
	}
	/* Stock ignores what follows its own bytes, and so must a peer that does not know them. */
	struct request request = plain_request();

	fill(data, sizeof(data), 1);
	CHECK(dial_with(v.side, memcpy(data, &request, sizeof(request)), sizeof(data), NULL));
	check_unharmed(&v);
}

#define HUGE (1ULL << 62)
#define MESSAGE(kind, ...) { .type = kind, .op = OP_TAGGED, .tag = HOSTILE_TAG, __VA_ARGS__ }
#define PIECE(place, ...) MESSAGE(SEGMENT, .control = place, __VA_ARGS__)

/* None of these is a whole message, so no receive may succeed with one. */
static const struct {
	const char *what;
	size_t len;
	struct packet packet, then;
} lies[] = {
	{ "no bytes", .len = 0 },
	{ "half a header", HEADER_SIZE / 2, .packet = MESSAGE(EAGER) },
	{ "an unknown type", HEADER_SIZE, .packet = MESSAGE(0xee) },
	{ "an unknown operation", HEADER_SIZE, .packet = { .op = 0xee, .tag = HOSTILE_TAG } },
	{ "more bytes claimed than sent", HEADER_SIZE + 8, .packet = MESSAGE(EAGER, .len = 200) },
	{ "a huge length", HEADER_SIZE + 8, .packet = MESSAGE(EAGER, .len = HUGE) },
	{ "a last segment alone", HEADER_SIZE + 8, .packet = PIECE(FINAL, .segment_len = 8, .len = 16) },
	{ "a segment longer than its packet", HEADER_SIZE + 8, .packet = PIECE(FIRST, .segment_len = 9000, .len = 9008),
	  PIECE(FINAL, .segment_len = 8, .len = 9008) },
	{ "segments past their message", HEADER_SIZE + 100, .packet = PIECE(FIRST, .segment_len = 100, .len = 110),
	  PIECE(MIDDLE, .segment_len = 100, .len = 110) },
	{ "segments short of their message", HEADER_SIZE + 8, .packet = PIECE(FIRST, .segment_len = 8, .len = 100),
	  PIECE(FINAL, .segment_len = 8, .len = 100) },
	{ "a huge segmented message", HEADER_SIZE + 8, .packet = PIECE(FIRST, .segment_len = 8, .len = HUGE) },
	{ "a gigabyte that never comes", HEADER_SIZE + 8, .packet = PIECE(FIRST, .segment_len = 8, .len = 1 << 30) },
	{ "a rendezvous with no list", HEADER_SIZE, .packet = MESSAGE(RENDEZVOUS, .len = 100) },
	{ "a list of too many buffers", RENDEZVOUS_SIZE, .packet = MESSAGE(RENDEZVOUS, .len = 100, .buffer_count = 200) },
	{ "a list shorter than its message", RENDEZVOUS_SIZE, .packet = MESSAGE(RENDEZVOUS, .len = 100, .buffer_count = 1) },
	{ "a list whose lengths overflow", RENDEZVOUS_SIZE,
	  .packet = MESSAGE(RENDEZVOUS, .len = 100, .buffer_count = 2, .buffers = { { 8, -1, 1 }, { 8, 101, 1 } }) },
	{ "a rendezvous with a false key", RENDEZVOUS_SIZE,
	  .packet = MESSAGE(RENDEZVOUS, .len = 100, .buffer_count = 1, .buffers = { { 4096, 100, 0x7777 } }) },
	{ "the end of a send never made", HEADER_SIZE, .packet = { .type = READ_DONE, .id = HUGE }, { .type = READ_DONE } },
	{ "an answer to no atomic", HEADER_SIZE + 16, .packet = { .type = ATOMIC_REPLY, .len = 16, .id = 1 } },
	{ "endless credits", HEADER_SIZE, .packet = { .type = CREDIT, .control = -1 }, { .type = CREDIT, .control = -1 } },
	{ "the write rendezvous", RENDEZVOUS_SIZE, .packet = { .type = WRITE_HERE, .buffer_count = 1 }, { .type = WRITE_DONE } },
};

RDM_TEST(hostile_packets_deliver_nothing)
{
	struct victim v = open_victim();

	EACH(lie, lies) {
		for (int posted = 0; posted < 2; posted++) {
			struct impostor *peer = dial_as_stock(v.side);
			struct packet first = packet_for(peer, lie->packet), second = packet_for(peer, lie->then);
			struct op receive = { blank(256), 256, .tag = HOSTILE_TAG };
			int64_t before = heap().bytes;

			note("%s, posted for %d", lie->what, posted);
			if (posted)
				recv_op(v.side, receive);
			if (say(peer, &first, lie->len) && lie->then.type)
				say(peer, &second, lie->len);
			turn_for(2);
			CHECK_LE(heap().bytes - before, 16 * MIB);
			if (!posted)
				recv_op(v.side, receive);
			turn_for(2);
			hang_up(peer);
			CHECK_NE(settle(v.side, receive.buf, 256).entry.err, 0);
		}
	}
	check_unharmed(&v);
}

RDM_TEST(hostile_index_cannot_speak_for_another_peer)
{
	struct victim v = open_victim();

	for (uint64_t index = 0; index < 5; index++) {
		struct impostor *peer = dial_as_stock(v.side);
		struct packet packet = packet_for(peer, (struct packet)MESSAGE(EAGER));
		uint8_t *in = RECV(v.side, blank(8), 8, HOSTILE_TAG);

		packet.index = index < 4 ? index : HUGE;
		say(peer, &packet, HEADER_SIZE);
		turn_for(2);
		hang_up(peer);
		CHECK_NE(settle(v.side, in, 8).source, v.side->peer);
	}
	check_unharmed(&v);
}

RDM_TEST(hostile_atomics_reach_nothing)
{
	static const struct {
		const char *what;
		int64_t offset;
		uint64_t count;
		uint8_t op, datatype, targets;
	} rows[] = {
		{ "a write to a region that is only readable", 0, 1, FI_SUM, FI_UINT64, 1 },
		{ "a read past the end", REGION, 1, FI_ATOMIC_READ, FI_UINT64, 1 },
		{ "a read before the start", -8, 1, FI_ATOMIC_READ, FI_UINT64, 1 },
		{ "a count whose bytes wrap round", 0, (1ULL << 61) + 1, FI_ATOMIC_READ, FI_UINT64, 1 },
		{ "a count past the end", 0, REGION + 1, FI_ATOMIC_READ, FI_UINT8, 1 },
		{ "an unknown operation", 0, 1, 0xee, FI_UINT64, 1 },
		{ "an unknown type", 0, 1, FI_ATOMIC_READ, 0xee, 1 },
		{ "too many targets", 0, 1, FI_ATOMIC_READ, FI_UINT64, 200 },
	};
	struct victim v = open_victim();
	uint8_t *reply = blank(PACKET_SIZE);

	EACH(row, rows) {
		struct impostor *peer = dial_as_stock(v.side);
		size_t body = sizeof(((struct packet *)NULL)->buffers) + (row->op == FI_ATOMIC_READ ? 0 : 8);
		struct packet packet = packet_for(peer, (struct packet){
			.type = ATOMIC, .op = OP_FETCH, .len = body, .buffer_count = 1,
			.atomic = { row->datatype, row->op, row->targets },
			.buffers = { { v.readable.addr + row->offset, row->count, v.readable.key } } });
		size_t len = 0;

		note("%s", row->what);
		say(peer, &packet, HEADER_SIZE + body);
		TURN_UNTIL((len = listen_once(peer, reply)) || peer->ended);
		/* The connection ends, or the answer is an error with no data. */
		if (len) {
			CHECK_EQ(((struct packet *)reply)->type, ATOMIC_REPLY);
			CHECK_NE(*(uint32_t *)(reply + HEADER_SIZE), 0);
			CHECK_LE(len, HEADER_SIZE + 8);
		}
		hang_up(peer);
	}
	check_unharmed(&v);
}

RDM_TEST(key_of_a_large_send_gives_only_that_message_and_dies_with_it)
{
	enum { AFTER_THE_SEND, BEFORE_THE_START, PAST_THE_END, WRITING, ATTEMPTS };
	struct victim v = open_victim();
	struct packet *offer = (void *)blank(PACKET_SIZE);

	for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
		struct impostor *peer = dial_as_stock(v.side);
		fi_addr_t to = insert(v.side, peer->name);
		uint8_t *out = SEND(v.side, filled(LARGE, 1), LARGE, .addr = &to);

		note("attempt %d", attempt);
		TURN_UNTIL(listen_once(peer, offer));
		CHECK_EQ(offer->type, RENDEZVOUS);
		CHECK_EQ(offer->buffers[0].len, LARGE);
		uint64_t addr = offer->buffers[0].addr, key = offer->buffers[0].key;

		CHECK(reach(peer, FI_READ, addr, key, 100));
		CHECK_FILLED(bytes_read(peer), 100, 1);
		if (attempt == AFTER_THE_SEND) {
			struct packet done = packet_for(peer, (struct packet){ .type = READ_DONE, .id = offer->id });

			CHECK(say(peer, &done, HEADER_SIZE));
			succeeded(v.side, out);
		}
		addr += attempt == BEFORE_THE_START ? -1 : attempt == PAST_THE_END ? LARGE : 1;
		CHECK(!reach(peer, attempt == WRITING ? FI_WRITE : FI_READ, addr, key, 1));
		hang_up(peer);
		if (attempt != AFTER_THE_SEND)
			failed(v.side, out);
		CHECK_FILLED(out, LARGE, 1);
	}
	check_unharmed(&v);
}

/* Between two native endpoints, no registration outlives the send that needed it. */
RDM_TEST(large_send_leaves_no_key_behind, .tags = SIM | HEAVY)
{
	struct pair p = connected_pair(DEFAULTS);

	/* The first makes whatever buffers of its own the endpoint keeps. */
	pass(p.a, p.b, 32 * MIB);
	uint64_t regions = simnic()->live(SIMNIC_MR);

	pass(p.a, p.b, 32 * MIB);
	CHECK_EQ(simnic()->live(SIMNIC_MR), regions);
}

/* Passes on what has arrived, now and then with a changed byte or length, twice, or not at all. */
static void pass_on(struct impostor *from, struct impostor *to, unsigned *seed)
{
	static uint8_t packet[PACKET_SIZE];

	for (size_t len; !to->ended && (len = listen_once(from, packet));) {
		int harm = rand_r(seed) % 24;

		if (harm < 3)
			packet[rand_r(seed) % (len < 48 ? len : 48)] ^= 1 << rand_r(seed) % 8;
		if (harm == 3)
			packet[rand_r(seed) % (len < 96 ? len : 96)] = 0xff;
		if (harm == 4)
			len = rand_r(seed) % len;
		for (int copies = harm == 5 ? 0 : harm == 6 ? 2 : 1; copies-- && !to->ended;)
			say(to, packet, len);
	}
}

/* This reaches what two rustverbs peers agree on, without the case knowing its format. */
static void tamper_with_a_conversation(struct side *a, struct side *b, unsigned seed)
{
	static const uint64_t levels[] = { 0, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE };
	struct side *listener = open_impostors_listener();
	fi_addr_t to = insert(a, name_of(&listener->pep->fid));
	uint8_t *in[9];

	note("seed %u", seed);
	for (size_t i = 0; i < COUNT(in); i++) {
		size_t len = size_classes[rand_r(&seed) % 3];

		SEND(a, a->buf, len, 0, .addr = &to, .flags = levels[i % 3], .context = CTX(i));
		in[i] = RECV(b, blank(MEDIUM), MEDIUM, .ignore = ~0ULL);
	}
	POSTED(fi_fetch_atomic(a->ep, a->buf, 2, NULL, blank(16), NULL, to, remote(b, 0), fi_mr_key(b->mr),
			       FI_UINT64, FI_SUM, CTX(COUNT(in))));
	struct relay relay = stand_between(listener, b);

	for (int round = 0; round < 10; round++) {
		turn_for(1);
		pass_on(relay.near_dialler, relay.near_target, &seed);
		pass_on(relay.near_target, relay.near_dialler, &seed);
	}
	hang_up(relay.near_dialler);
	hang_up(relay.near_target);
	for (size_t i = 0; i <= COUNT(in); i++)
		outcome_of(a, CTX(i));
	EACH(buf, in)
		settle(b, *buf, MEDIUM);
}

RDM_TEST(hostile_changes_to_a_native_conversation, .tags = HEAVY)
{
	struct pair p = connected_pair(OPTS(.caps = FI_ATOMIC, .buf_size = LARGE));

	for (unsigned seed = 1; seed <= (on_sim() ? 60 : 10); seed++)
		tamper_with_a_conversation(p.a, p.b, seed);
	pass(p.a, p.b, LARGE);
}
