/* Which receive takes which message: masks, sources, peeks, multi-receives, cancels, truncation. */
#include "rdm/rdm.h"

/* A receiver with two senders, whose addresses there are from[0] and from[1]. */
struct trio {
	struct side *receiver, *senders[2];
	fi_addr_t from[2];
};

static struct trio open_trio(uint64_t caps)
{
	struct trio t = { .receiver = open_rdm(OPTS(.caps = caps | FI_SOURCE)) };

	for (int i = 0; i < 2; i++) {
		t.senders[i] = acquaint(open_rdm(DEFAULTS), t.receiver).a;
		t.from[i] = t.receiver->peer;
	}
	return t;
}

/* Once a later message has arrived, all that the sender posted before it has too. */
static void settle(struct side *from, struct side *to)
{
	void *in = RECV(to, blank(1), 1, .untagged = true);

	succeeded(from, SEND(from, blank(1), 1, .untagged = true));
	succeeded(to, in);
}

RDM_TEST(tagged_and_untagged_do_not_mix)
{
	struct pair p = rdm_pair(DEFAULTS);
	void *tagged = RECV(p.b, blank(8), 8, .ignore = ~0ULL);

	succeeded(p.a, SEND(p.a, filled(8, 1), 8, .untagged = true));
	expect_quiet();
	succeeded(p.a, SEND(p.a, filled(8, 2), 8, 1ULL << 63));
	CHECK_EQ(received(p.b, tagged, 8, 2).entry.tag, 1ULL << 63);
	received(p.b, RECV(p.b, blank(8), 8, .untagged = true), 8, 1);
}

/* A message or a receive that waits in the reference matcher. */
struct waiting {
	uint8_t *buf;
	size_t len;
	uint64_t tag, ignore;
	int sender; /* -1 for any */
	unsigned seed;
};

struct model {
	struct trio t;
	struct waiting messages[200], receives[200];
	size_t message_count, receive_count;
};

static bool fits(const struct waiting *message, const struct waiting *receive)
{
	return !((message->tag ^ receive->tag) & ~receive->ignore) &&
	       (receive->sender < 0 || receive->sender == message->sender);
}

static void check_match(struct trio *t, struct waiting message, struct waiting receive)
{
	struct outcome outcome = succeeded(t->receiver, receive.buf);

	CHECK_EQ(outcome.entry.tag, message.tag);
	CHECK_EQ(outcome.entry.len, message.len);
	CHECK_EQ(outcome.source, t->from[message.sender]);
	CHECK_FILLED(receive.buf, message.len, message.seed);
	succeeded(t->senders[message.sender], message.buf);
}

static struct waiting take(struct waiting *list, size_t *count, size_t at)
{
	struct waiting taken = list[at];

	memmove(list + at, list + at + 1, (--*count - at) * sizeof(*list));
	return taken;
}

static void model_send(struct model *m, struct waiting message)
{
	struct side *sender = m->t.senders[message.sender];
	size_t at = 0;

	message.buf = SEND(sender, filled(message.len, message.seed), message.len, message.tag);
	while (at < m->receive_count && !fits(&message, &m->receives[at]))
		at++;
	if (at < m->receive_count)
		return check_match(&m->t, message, take(m->receives, &m->receive_count, at));
	settle(sender, m->t.receiver);
	m->messages[m->message_count++] = message;
}

static void model_receive(struct model *m, struct waiting receive)
{
	size_t at = 0;

	receive.buf = RECV(m->t.receiver, blank(MEDIUM), MEDIUM, receive.tag, receive.ignore,
			   .addr = receive.sender < 0 ? NULL : &m->t.from[receive.sender]);
	while (at < m->message_count && !fits(&m->messages[at], &receive))
		at++;
	if (at < m->message_count)
		return check_match(&m->t, take(m->messages, &m->message_count, at), receive);
	m->receives[m->receive_count++] = receive;
}

static void model_cancel(struct model *m, size_t at)
{
	void *context = take(m->receives, &m->receive_count, at).buf;

	OK(fi_cancel(&m->t.receiver->ep->fid, context));
	failed_with(m->t.receiver, context, FI_ECANCELED);
}

/* Exact, masked, directed and any-source receives, in a seeded order, against two plain lists. */
RDM_TEST(matching_follows_the_model)
{
	static const uint64_t tags[] = { 0, 1, 2, 3, 1ULL << 63, 1ULL << 63 | 1 };
	static const uint64_t masks[] = { 0, 0, 0, 1, 3, 1ULL << 63, ~0ULL };
	struct model *m = zeroed(sizeof(*m));
	unsigned seed = 1;

	m->t = open_trio(FI_DIRECTED_RECV);
	for (unsigned step = 0; step < 360; step++) {
		/* Each list grows long in turn. */
		int sends = step / 45 % 2 ? 75 : 20, choice = rand_r(&seed) % 100;
		struct waiting next = { .tag = tags[rand_r(&seed) % COUNT(tags)], .seed = step };

		if (choice < sends) {
			next.sender = rand_r(&seed) % 2;
			next.len = rand_r(&seed) % 8 ? SMALL : MEDIUM;
			model_send(m, next);
		} else if (choice < 95 || !m->receive_count) {
			next.sender = rand_r(&seed) % 3 - 1;
			next.ignore = masks[rand_r(&seed) % COUNT(masks)];
			model_receive(m, next);
		} else {
			model_cancel(m, rand_r(&seed) % m->receive_count);
		}
	}
	while (m->receive_count)
		model_cancel(m, 0);
	while (m->message_count)
		model_receive(m, (struct waiting){ .ignore = ~0ULL, .sender = -1 });
}

RDM_TEST(source_counts_only_with_directed_receives)
{
	for (int round = 0; round < 4; round++) {
		bool directed = round & 1, untagged = round & 2;
		struct trio t = open_trio(directed ? FI_DIRECTED_RECV : 0);
		void *first = RECV(t.receiver, blank(8), 8, .untagged = untagged, .addr = &t.from[0]);
		void *second = RECV(t.receiver, blank(8), 8, .untagged = untagged, .addr = &t.from[1]);

		succeeded(t.senders[1], SEND(t.senders[1], filled(8, 1), 8, .untagged = untagged));
		received(t.receiver, directed ? second : first, 8, 1);
	}
}

RDM_TEST(directed_receive_finds_what_came_before_the_insert)
{
	struct side *a = open_rdm(DEFAULTS), *b = open_rdm(OPTS(.caps = FI_DIRECTED_RECV | FI_SOURCE));

	a->peer = learn(a, b);
	succeeded(a, SEND(a, filled(8, 1), 8));
	await_unexpected(b, 0, 0, NULL);
	b->peer = learn(b, a);
	CHECK_EQ(received(b, RECV(b, blank(8), 8, .addr = &b->peer), 8, 1).source, b->peer);
}

RDM_TEST(removed_address_leaves_nothing_to_the_next)
{
	struct opts *opts = OPTS(.caps = FI_DIRECTED_RECV | FI_SOURCE, .av_type = FI_AV_TABLE);
	struct pair p = connected_pair(opts);
	struct side *next = open_rdm(opts);
	fi_addr_t old = p.b->peer;

	succeeded(p.a, SEND(p.a, filled(8, 1), 8, 5));
	await_unexpected(p.b, 5, 0, NULL);
	OK(fi_av_remove(p.b->av, &p.b->peer, 1, 0));
	acquaint(next, p.b);
	CHECK_EQ(p.b->peer, old);
	void *in = RECV(p.b, blank(8), 8, 5, .addr = &p.b->peer);

	expect_quiet();
	succeeded(next, SEND(next, filled(8, 2), 8, 5));
	received(p.b, in, 8, 2);
	/* Nor does the connection go with the index. */
	pass(p.b, next, SMALL);
}

RDM_TEST(peek_describes_and_leaves_the_message)
{
	struct trio t = open_trio(FI_DIRECTED_RECV);
	struct side *b = t.receiver;

	EACH(len, size_classes) {
		void *out = SEND(t.senders[1], filled(*len, 1), *len, 0x31, .flags = FI_REMOTE_CQ_DATA, .data = 77);

		await_unexpected(b, 0x31, 0, NULL);
		failed_with(b, RECV(b, NULL, 0, 0x32, .flags = FI_PEEK, .context = CTX(1)), FI_ENOMSG);
		failed_with(b, RECV(b, NULL, 0, 0x31, .flags = FI_PEEK, .addr = &t.from[0], .context = CTX(1)), FI_ENOMSG);
		struct outcome seen = succeeded(b, RECV(b, NULL, 0, 0x30, 0xf, FI_PEEK, .context = CTX(1)));

		CHECK_FLAGS(seen.entry.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
		CHECK_EQ(seen.entry.len, *len);
		CHECK_EQ(seen.entry.tag, 0x31);
		CHECK_EQ(seen.entry.data, 77);
		CHECK_EQ(seen.source, t.from[1]);
		CHECK_EQ(received(b, RECV(b, blank(*len), *len, 0x31), *len, 1).entry.data, 77);
		succeeded(t.senders[1], out);
	}
}

RDM_TEST(claimed_message_goes_only_to_its_claimant)
{
	struct pair p = rdm_pair(DEFAULTS);
	struct fi_context claims[2];

	EACH(len, size_classes) {
		for (int i = 0; i < 3; i++)
			SEND(p.a, filled(*len, i), *len, 7, .context = CTX(i));
		EACH(claim, claims)
			CHECK_EQ(await_unexpected(p.b, 7, FI_CLAIM, claim).entry.len, *len);
		received(p.b, RECV(p.b, blank(*len), *len, 7), *len, 2);
		for (int i = 1; i >= 0; i--) {
			uint8_t *in = blank(*len);

			RECV(p.b, in, *len, 7, .flags = FI_CLAIM, .context = &claims[i]);
			CHECK_EQ(succeeded(p.b, &claims[i]).entry.len, *len);
			CHECK_FILLED(in, *len, i);
		}
		for (int i = 0; i < 3; i++)
			succeeded(p.a, CTX(i));
	}
}

RDM_TEST(discard_releases_the_sender)
{
	struct pair p = rdm_pair(OPTS(.buf_size = LARGE));
	struct fi_context claim;

	EACH(len, size_classes) {
		for (int round = 0; round < 4; round++) {
			note("%zu bytes, round %d", *len, round);
			SEND(p.a, p.a->buf, *len, 7, .desc = round & 1 ? p.a->desc : NULL);
			await_unexpected(p.b, 7, round & 2 ? FI_CLAIM : FI_DISCARD, &claim);
			if (round & 2)
				succeeded(p.b, RECV(p.b, NULL, 0, 7, .flags = FI_CLAIM | FI_DISCARD, .context = &claim));
			succeeded(p.a, p.a->buf);
			failed_with(p.b, RECV(p.b, NULL, 0, 7, .flags = FI_PEEK, .context = &claim), FI_ENOMSG);
		}
	}
	pass(p.a, p.b, LARGE);
}

RDM_TEST(truncation_is_one_error_and_the_send_completes)
{
	static const struct {
		size_t sent, room;
	} rows[] = { { SMALL, 0 },   { SMALL, SMALL - 1 }, { MEDIUM, 100 },     { MEDIUM, 20000 },
		     { LARGE, 0 },   { LARGE, 100 },       { LARGE, LARGE - 1 } };
	struct pair p = rdm_pair(OPTS(.buf_size = LARGE));

	fill(p.a->buf, LARGE, 1);
	EACH(row, rows) {
		for (int round = 0; round < 4; round++) {
			struct op send = { p.a->buf, row->sent, 7, .desc = round & 1 ? p.a->desc : NULL };

			note("%zu bytes into %zu, round %d", row->sent, row->room, round);
			if (round & 2) {
				send_op(p.a, send);
				await_unexpected(p.b, 7, 0, NULL);
			}
			void *in = RECV(p.b, blank(row->room), row->room, 7), *next = RECV(p.b, blank(8), 8, 7);

			if (!(round & 2))
				send_op(p.a, send);
			struct fi_cq_err_entry entry = failed_with(p.b, in, FI_ETRUNC).entry;

			CHECK_FLAGS(entry.flags, FI_TAGGED | FI_RECV);
			CHECK_EQ(entry.tag, 7);
			CHECK_EQ(entry.len, row->room);
			CHECK_EQ(entry.olen, row->sent - row->room);
			CHECK_FILLED(in, row->room, 1);
			check_guards(in, row->room);
			succeeded(p.a, p.a->buf);
			succeeded(p.a, SEND(p.a, filled(8, 2), 8, 7));
			received(p.b, next, 8, 2);
		}
	}
}

RDM_TEST(cancel_takes_one_receive_that_still_waits)
{
	struct pair p = rdm_pair(DEFAULTS);

	for (int untagged = 0; untagged < 2; untagged++) {
		void *first = RECV(p.b, blank(8), 8, 3, .untagged = untagged);
		void *second = RECV(p.b, blank(8), 8, 3, .untagged = untagged);

		OK(fi_cancel(&p.b->ep->fid, first));
		CHECK_FLAGS(failed_with(p.b, first, FI_ECANCELED).entry.flags,
			    FI_RECV | (untagged ? FI_MSG : FI_TAGGED));
		succeeded(p.a, SEND(p.a, filled(8, 1), 8, 3, .untagged = untagged));
		received(p.b, second, 8, 1);
		/* Whatever these answer, there is nothing left for them to report. */
		fi_cancel(&p.b->ep->fid, first);
		fi_cancel(&p.b->ep->fid, second);
	}
}

static void keep_1000_bytes_free(struct side *side, struct fid_ep *ep)
{
	size_t least = 1000, len = sizeof(least);

	(void)side;
	OK(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, len));
	least = 0;
	OK(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, &len));
	CHECK_EQ(least, 1000);
}

/* The release comes on the last entry or on one of its own, and after every message is whole. */
static void check_multi_recv(struct side *side, uint8_t *buf, size_t room, const size_t *lens, size_t count)
{
	size_t seen = 0;

	for (uint64_t flags = 0; !(flags & FI_MULTI_RECV);) {
		struct fi_cq_err_entry entry = succeeded(side, buf).entry;

		if (!((flags = entry.flags) & FI_RECV))
			continue;
		CHECK(entry.data < count);
		CHECK_EQ(entry.len, lens[entry.data]);
		CHECK_GE(entry.buf, buf);
		CHECK_LE((uint8_t *)entry.buf + entry.len, buf + room);
		CHECK_FILLED(entry.buf, entry.len, entry.data);
		seen++;
	}
	CHECK_EQ(seen, count);
	check_guards(buf, room);
}

RDM_TEST(multi_receive_fills_and_releases_its_buffer)
{
	/* The last leaves less than the minimum; before it there is more. */
	static const size_t lens[] = { 8, 0, MEDIUM, 104, LARGE, 1000 };
	const size_t room = 8 + MEDIUM + 104 + LARGE + 1500;
	struct pair p = rdm_pair(OPTS(.caps = FI_MULTI_RECV, .before_enable = keep_1000_bytes_free));

	for (int unexpected = 0; unexpected < 2; unexpected++) {
		struct op multi = { blank(room), room, .flags = FI_MULTI_RECV, .untagged = true };

		if (!unexpected)
			recv_op(p.b, multi);
		for (size_t i = 0; i <= COUNT(lens); i++) {
			size_t len = i < COUNT(lens) ? lens[i] : 8;

			SEND(p.a, filled(len, i), len, .flags = FI_REMOTE_CQ_DATA, .data = i, .untagged = true,
			     .context = CTX(i));
		}
		if (unexpected) {
			pass(p.a, p.b, 1);
			recv_op(p.b, multi);
		}
		check_multi_recv(p.b, multi.buf, room, lens, COUNT(lens));
		received(p.b, RECV(p.b, blank(8), 8, .untagged = true), 8, COUNT(lens));
		for (size_t i = 0; i <= COUNT(lens); i++)
			succeeded(p.a, CTX(i));
	}
}

RDM_TEST(multi_receive_by_default_flag_and_cancelled)
{
	struct pair p = rdm_pair(OPTS(.caps = FI_MULTI_RECV, .rx_flags = FI_MULTI_RECV,
				      .before_enable = keep_1000_bytes_free));

	OK(fi_recv(p.b->ep, p.b->buf, BUF_SIZE, NULL, FI_ADDR_UNSPEC, CTX(1)));
	for (int i = 0; i < 3; i++) {
		succeeded(p.a, SEND(p.a, filled(64, i), 64, .untagged = true));
		CHECK_EQ(succeeded(p.b, CTX(1)).entry.buf, p.b->buf + 64 * i);
		CHECK_FILLED(p.b->buf + 64 * i, 64, i);
	}
	OK(fi_cancel(&p.b->ep->fid, CTX(1)));
	CHECK_FLAGS(failed_with(p.b, CTX(1), FI_ECANCELED).entry.flags, FI_MULTI_RECV);
}
