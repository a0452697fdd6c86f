/* Every tagged and untagged call, at every size and from every kind of memory. */
#include <sys/mman.h>

#include "process.h"
#include "rdm/rdm.h"

#define TAG 0xfedcba9876543210
#define DATA 0xa1b2c3d4

enum call { PLAIN, VECTOR, MESSAGE, WITH_DATA, INJECT, INJECT_DATA, CALLS };

/* Four pieces of buf, one of them empty, cut where the caller says. */
static void cut(struct iovec iov[4], uint8_t *buf, size_t len, size_t first, size_t second)
{
	iov[0] = (struct iovec){ buf, first };
	iov[1] = (struct iovec){ buf + first, 0 };
	iov[2] = (struct iovec){ buf + first, second - first };
	iov[3] = (struct iovec){ buf + second, len - second };
}

static ssize_t send_by(struct side *side, enum call call, bool tagged, uint8_t *buf, size_t len)
{
	struct fid_ep *ep = side->ep;
	fi_addr_t to = side->peer;
	struct iovec iov[4];

	cut(iov, buf, len, len / 3, len - len / 5);
	switch (call) {
	case PLAIN:
		return tagged ? fi_tsend(ep, buf, len, NULL, to, TAG, buf) : fi_send(ep, buf, len, NULL, to, buf);
	case VECTOR:
		return tagged ? fi_tsendv(ep, iov, NULL, 4, to, TAG, buf) : fi_sendv(ep, iov, NULL, 4, to, buf);
	case MESSAGE:
		return tagged ? fi_tsendmsg(ep, &(struct fi_msg_tagged){ iov, NULL, 4, to, TAG, 0, buf, DATA }, FI_REMOTE_CQ_DATA) :
				fi_sendmsg(ep, &(struct fi_msg){ iov, NULL, 4, to, buf, DATA }, FI_REMOTE_CQ_DATA);
	case WITH_DATA:
		return tagged ? fi_tsenddata(ep, buf, len, NULL, DATA, to, TAG, buf) :
				fi_senddata(ep, buf, len, NULL, DATA, to, buf);
	case INJECT:
		return tagged ? fi_tinject(ep, buf, len, to, TAG) : fi_inject(ep, buf, len, to);
	default:
		return tagged ? fi_tinjectdata(ep, buf, len, DATA, to, TAG) : fi_injectdata(ep, buf, len, DATA, to);
	}
}

static ssize_t recv_by(struct fid_ep *ep, enum call call, bool tagged, uint8_t *buf, size_t len)
{
	const fi_addr_t any = FI_ADDR_UNSPEC;
	struct iovec iov[4];

	cut(iov, buf, len, len / 7, len / 2);
	switch (call) {
	case PLAIN:
		return tagged ? fi_trecv(ep, buf, len, NULL, any, TAG, 0, buf) : fi_recv(ep, buf, len, NULL, any, buf);
	case VECTOR:
		return tagged ? fi_trecvv(ep, iov, NULL, 4, any, TAG, 0, buf) : fi_recvv(ep, iov, NULL, 4, any, buf);
	default:
		return tagged ? fi_trecvmsg(ep, &(struct fi_msg_tagged){ iov, NULL, 4, any, TAG, 0, buf, 0 }, 0) :
				fi_recvmsg(ep, &(struct fi_msg){ iov, NULL, 4, any, buf, 0 }, 0);
	}
}

static void one_call(struct pair p, enum call send, enum call recv, bool tagged, size_t len)
{
	uint8_t *out = filled(len, send), *in = blank(len);
	uint64_t kind = tagged ? FI_TAGGED : FI_MSG, known = FI_MSG | FI_TAGGED | FI_SEND | FI_RECV;
	uint64_t data = send == MESSAGE || send == WITH_DATA || send == INJECT_DATA ? FI_REMOTE_CQ_DATA : 0;

	note("send call %d, receive call %d, tagged %d, %zu bytes", send, recv, tagged, len);
	OK(recv_by(p.b->ep, recv, tagged, in, len));
	POSTED(send_by(p.a, send, tagged, out, len));
	if (send < INJECT)
		CHECK_EQ(succeeded(p.a, out).entry.flags & known, kind | FI_SEND);
	memset(out, 0, len);
	struct fi_cq_err_entry entry = received(p.b, in, len, send).entry;

	CHECK_EQ(entry.flags & (known | FI_REMOTE_CQ_DATA | FI_MULTI_RECV), kind | FI_RECV | data);
	CHECK(!tagged || entry.tag == TAG);
	CHECK(!data || entry.data == DATA);
}

RDM_TEST(every_call)
{
	struct pair p = rdm_pair(DEFAULTS);
	const size_t sizes[] = { 0, SMALL, 192, MEDIUM, LARGE };
	int round = 0;

	EACH(len, sizes)
		for (enum call call = 0; call < (*len <= 192 ? CALLS : INJECT); call++)
			for (int tagged = 0; tagged < 2; tagged++)
				one_call(p, call, round++ % (MESSAGE + 1), tagged, *len);
}

RDM_TEST(empty_message_needs_no_buffer)
{
	struct pair p = rdm_pair(DEFAULTS);

	OK(fi_trecvv(p.b->ep, NULL, NULL, 0, FI_ADDR_UNSPEC, 1, 0, CTX(1)));
	OK(fi_recv(p.b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, CTX(2)));
	POSTED(fi_tsend(p.a->ep, NULL, 0, NULL, p.a->peer, 1, CTX(1)));
	POSTED(fi_sendv(p.a->ep, NULL, NULL, 0, p.a->peer, CTX(2)));
	for (int i = 1; i <= 2; i++) {
		succeeded(p.a, CTX(i));
		CHECK_EQ(succeeded(p.b, CTX(i)).entry.len, 0);
	}
}

/* On each side of the limits for inline data, injects, one packet and segments. */
static const size_t sizes[] = { 0,    1,     8,     63,    64,    65,     192,    193,    257,
				4096, 16320, 16384, 16385, 32768, 65537, 131072, 131073, LARGE };

/* With no access, the buffers are not registered at all. */
static void sweep(struct pair p, uint64_t access, const size_t *lens, size_t count)
{
	size_t most = lens[count - 1] + 1;
	uint8_t *out = blank(most), *in = blank(most);
	void *out_desc = access ? fi_mr_desc(register_memory(p.a, out, most, access)) : NULL;
	void *in_desc = access ? fi_mr_desc(register_memory(p.b, in, most, access)) : NULL;

	for (unsigned round = 0; round < 2 * count; round++) {
		size_t len = lens[round / 2];
		bool unexpected = round % 2;

		note("%zu bytes, access %#lx, unexpected %d", len, access, unexpected);
		fill(out, len, round);
		in[len] = 0x5a;
		if (unexpected) {
			SEND(p.a, out, len, round, .desc = out_desc);
			CHECK_EQ(await_unexpected(p.b, round, 0, NULL).entry.len, len);
		}
		RECV(p.b, in, most, round, .desc = in_desc);
		if (!unexpected)
			SEND(p.a, out, len, round, .desc = out_desc);
		succeeded(p.a, out);
		memset(out, 0, len);
		CHECK_EQ(succeeded(p.b, in).entry.len, len);
		CHECK_FILLED(in, len, round);
		CHECK_EQ(in[len], 0x5a);
	}
	check_guards(in, most);
}

static const uint64_t accesses[] = { 0, FI_SEND | FI_RECV, ANY_ACCESS };

RDM_TEST(every_size)
{
	struct pair p = rdm_pair(DEFAULTS);

	EACH(access, accesses)
		sweep(p, *access, sizes, COUNT(sizes));
}

RDM_TEST(very_large_messages, .tags = HEAVY)
{
	struct pair p = rdm_pair(DEFAULTS);

	sweep(p, 0, (size_t[]){ MIB, 8 * MIB }, 2);
	sweep(p, ANY_ACCESS, (size_t[]){ 4 * MIB + 1 }, 1);
}

static void offer_local_registration(struct fi_info *hints)
{
	hints->domain_attr->mr_mode |= FI_MR_LOCAL;
}

RDM_TEST(with_local_registration_offered)
{
	sweep(rdm_pair(OPTS(.tune = offer_local_registration)), FI_SEND | FI_RECV, size_classes, 3);
}

RDM_TEST(over_ipv6)
{
	sweep(rdm_pair(OPTS(.ipv6 = true)), 0, size_classes, 3);
}

RDM_TEST(with_a_larger_eager_limit, .env = { "FI_OFI_RXM_BUFFER_SIZE=32768" })
{
	sweep(rdm_pair(DEFAULTS), 0, sizes, COUNT(sizes));
}

RDM_TEST(sends_to_itself)
{
	struct side *side = open_rdm(OPTS(.caps = FI_SOURCE));

	side->peer = learn(side, side);
	CHECK_EQ(pass(side, side, SMALL).source, side->peer);
	EACH(access, accesses)
		sweep((struct pair){ side, side }, *access, size_classes, 3);
}

RDM_TEST(first_send_is_accepted)
{
	struct pair p = rdm_pair(DEFAULTS);
	uint8_t *injected = filled(SMALL, 9);

	pause_side(p.b);
	OK(fi_tinject(p.a->ep, injected, SMALL, p.a->peer, 0));
	memset(injected, 0, SMALL);
	for (int i = 0; i < 3; i++)
		OK(try_send(p.a, (struct op){ filled(size_classes[i], i), size_classes[i], .context = CTX(i) }));
	resume_side(p.b);
	received(p.b, RECV(p.b, blank(SMALL), SMALL), SMALL, 9);
	for (int i = 0; i < 3; i++) {
		received(p.b, RECV(p.b, blank(size_classes[i]), size_classes[i]), size_classes[i], i);
		succeeded(p.a, CTX(i));
	}
}

/* A short message must not overtake the long one before it, posted for or not. */
RDM_TEST(sends_match_in_order)
{
	enum { MESSAGES = 12 };
	struct pair p = rdm_pair(DEFAULTS);
	void *in[MESSAGES];

	for (int unexpected = 0; unexpected < 2; unexpected++) {
		for (int step = 0; step < 2; step++) {
			for (int i = 0; i < MESSAGES; i++) {
				size_t len = size_classes[2 - i % 3];

				if (step == unexpected)
					in[i] = RECV(p.b, blank(len), len);
				else
					SEND(p.a, filled(len, i), len, .context = CTX(i));
			}
			turn_for(20);
		}
		for (int i = 0; i < MESSAGES; i++) {
			received(p.b, in[i], size_classes[2 - i % 3], i);
			succeeded(p.a, CTX(i));
		}
	}
}

static void ask_for_a_long_inject(struct fi_info *hints)
{
	hints->tx_attr->inject_size = 16384;
}

RDM_TEST(inject_frees_the_buffer_at_once)
{
	struct pair p = rdm_pair(OPTS(.tune = ask_for_a_long_inject));
	size_t most = p.a->info->tx_attr->inject_size;
	uint8_t *out = blank(most + 1);

	CHECK_GE(most, 16384);
	for (unsigned i = 0; i < 8; i++) {
		size_t len = i % 4 < 2 ? most : 100;

		fill(out, len, i);
		if (i % 2)
			SEND(p.a, out, len, .flags = FI_INJECT);
		else
			POSTED(fi_tinject(p.a->ep, out, len, p.a->peer, 0));
		memset(out, 0, len);
		received(p.b, RECV(p.b, blank(len), len), len, i);
		if (i % 2)
			succeeded(p.a, out);
	}
}

RDM_TEST(refuses_what_is_past_its_limits)
{
	struct pair p = connected_pair(DEFAULTS);
	struct fi_info *info = p.a->info;
	struct iovec iov[64];
	fi_addr_t absent = p.a->peer + 1000;

	EACH(piece, iov)
		*piece = (struct iovec){ p.a->buf, 1 };
	CHECK_GE(info->tx_attr->inject_size, 192);
	CHECK_GE(info->tx_attr->iov_limit, 4);
	REFUSED(fi_tinject(p.a->ep, p.a->buf, BUF_SIZE, p.a->peer, 0));
	REFUSED(fi_tsend(p.a->ep, p.a->buf, info->ep_attr->max_msg_size + 1, NULL, p.a->peer, 0, NULL));
	REFUSED(fi_tsendv(p.a->ep, iov, NULL, info->tx_attr->iov_limit + 1, p.a->peer, 0, NULL));
	REFUSED(fi_trecvv(p.a->ep, iov, NULL, info->rx_attr->iov_limit + 1, FI_ADDR_UNSPEC, 0, 0, NULL));
	REFUSED(fi_tsend(p.a->ep, p.a->buf, 1, NULL, absent, 0, NULL));
	REFUSED(fi_tsend(p.a->ep, p.a->buf, 1, NULL, FI_ADDR_UNSPEC, 0, NULL));
	pass(p.a, p.b, SMALL);
}

/* More than any queue holds, so that -FI_EAGAIN comes and goes. */
RDM_TEST(long_stream_keeps_its_order, .tags = HEAVY)
{
	enum { MESSAGES = 5000 };
	struct pair p = rdm_pair(OPTS(.cq_size = 100));
	uint32_t *numbers = zeroed(MESSAGES * sizeof(*numbers)), in;

	for (uint32_t i = 0; i < MESSAGES; i++) {
		numbers[i] = i;
		if (i % 3)
			SEND(p.a, &numbers[i], sizeof(i));
		else
			POSTED(fi_tinject(p.a->ep, &i, sizeof(i), p.a->peer, 0));
	}
	for (uint32_t i = 0; i < MESSAGES; i++) {
		succeeded(p.b, RECV(p.b, &in, sizeof(in)));
		CHECK_EQ(in, i);
		if (i % 3)
			succeeded(p.a, &numbers[i]);
	}
}

RDM_TEST(sends_what_is_mapped_now, .tags = HEAVY)
{
	struct pair p = rdm_pair(DEFAULTS);
	const size_t lens[] = { LARGE, 5 * MIB };

	EACH(len, lens) {
		uint8_t *out = NULL;

		for (unsigned round = 0; round < 2; round++) {
			int flags = MAP_PRIVATE | MAP_ANONYMOUS | (out ? MAP_FIXED : 0);

			CHECK_NE(out = mmap(out, *len, PROT_READ | PROT_WRITE, flags, -1, 0), MAP_FAILED);
			fill(out, *len, round);
			OK(mprotect(out, *len, PROT_READ));
			SEND(p.a, out, *len);
			received(p.b, RECV(p.b, blank(*len), *len), *len, round);
			succeeded(p.a, out);
		}
		OK(munmap(out, *len));
	}
}

RDM_TEST(large_message_under_a_small_memlock_limit, .tags = RXE)
{
	become_nobody(6 * MIB);
	struct pair p = rdm_pair(DEFAULTS);

	pass(p.a, p.b, 8 * MIB);
}

RDM_TEST(large_message_when_a_registration_fails, .tags = SIM | HEAVY)
{
	struct pair p = connected_pair(DEFAULTS);

	for (int nth = 1; nth <= 3; nth++) {
		simnic()->fail_nth(SIMNIC_ibv_reg_mr, nth, ENOMEM);
		pass(p.a, p.b, 9 * MIB);
	}
	simnic()->fail_nth(SIMNIC_ibv_reg_mr, 0, 0);
}

/* More than a send queue holds, so that some go at once and the rest in their turn. */
RDM_TEST(registered_messages_are_read_in_the_order_of_their_receives, .tags = HEAVY)
{
	enum { MESSAGES = 72, LEN = 129 * KIB };
	static const size_t rooms[] = { LEN, LEN + 100, LEN - 100 };
	struct pair p = connected_pair(DEFAULTS);
	uint8_t *out = filled(LEN, 5), *in[MESSAGES];
	void *out_desc = fi_mr_desc(register_memory(p.a, out, LEN, FI_SEND | FI_REMOTE_READ));

	for (int i = 0; i < MESSAGES; i++)
		SEND(p.a, out, LEN, i, .desc = out_desc, .context = CTX(i));
	await_unexpected(p.b, MESSAGES - 1, 0, NULL);
	CHECK(!has_outcome(p.a, CTX(0)));
	for (int i = MESSAGES; i--;) {
		size_t room = rooms[i % COUNT(rooms)];

		in[i] = blank(room);
		RECV(p.b, in[i], room, i, .desc = fi_mr_desc(register_memory(p.b, in[i], room, FI_RECV)));
	}
	for (int i = 0; i < MESSAGES; i++) {
		size_t room = rooms[i % COUNT(rooms)], len = room < LEN ? room : LEN;
		struct outcome outcome = len < LEN ? failed_with(p.b, in[i], FI_ETRUNC) : succeeded(p.b, in[i]);

		note("message %d", i);
		CHECK_EQ(outcome.entry.len, len);
		CHECK_EQ(outcome.entry.tag, i);
		CHECK(!memcmp(in[i], out, len));
		check_guards(in[i], room);
		succeeded(p.a, CTX(i));
	}
}

/* FI_MORE promises only that another request follows, on any endpoint. */
RDM_TEST(post_ends_a_batch_on_a_connected_endpoint)
{
	struct pair p = connected_pair(DEFAULTS), other = msg_pair(DEFAULTS);
	void *arrival = blank(8);

	for (int step = 0; step < 2; step++) {
		post_recv(other.b, 0, 8, CTX(0));
		OK(send_with(other.a, 0, 8, NULL, FI_MORE));
		if (step)
			OK(fi_tinject(p.a->ep, filled(8, 1), 8, p.a->peer, 0));
		else
			OK(fi_trecv(p.b->ep, arrival, 8, NULL, FI_ADDR_UNSPEC, 0, 0, arrival));
		expect_outcomes(other.b->rxcq, 0, 1);
	}
	received(p.b, arrival, 8, 1);
}
