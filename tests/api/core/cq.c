/* Completion queues: formats, batches, errors and attributes. */
#include "core/common.h"

#define GUARD 0x5a

static const size_t entry_size[] = {
	[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
	[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
	[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
	[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
};

static void check_three(struct fid_cq *cq, enum fi_cq_format format, uint64_t flags)
{
	struct fi_cq_tagged_entry space[4], entry;
	size_t size = entry_size[format];
	uint8_t *bytes = memset(space, GUARD, sizeof(space));

	read_entries(cq, space, size, 3);
	for (size_t i = 3 * size; i < sizeof(space); i++)
		CHECK_EQ(bytes[i], GUARD);
	for (size_t i = 0; i < 3; i++) {
		memcpy(&entry, bytes + i * size, size);
		CHECK_EQ(entry.op_context, CTX(i));
		if (format >= FI_CQ_FORMAT_MSG)
			CHECK_EQ(entry.flags, flags);
		if (format >= FI_CQ_FORMAT_MSG && flags & FI_RECV)
			CHECK_EQ(entry.len, 10 + i);
		if (format >= FI_CQ_FORMAT_DATA && flags & FI_REMOTE_CQ_DATA)
			CHECK_EQ(entry.data, 70 + i);
		if (format == FI_CQ_FORMAT_TAGGED)
			CHECK_EQ(entry.tag, 0);
	}
}

TEST_BOTH(cq_every_format_fills_exactly_its_entries)
{
	uint64_t data = device_has(DEV_IMMEDIATE_DATA) ? FI_REMOTE_CQ_DATA : 0;

	for (enum fi_cq_format format = FI_CQ_FORMAT_CONTEXT; format <= FI_CQ_FORMAT_TAGGED; format++) {
		for (int safe = 0; safe < 2; safe++) {
			struct pair p = open_pair(OPTS(.format = format,
				.threading = safe ? FI_THREAD_SAFE : FI_THREAD_DOMAIN));

			note("format %d, thread safe %d", format, safe);
			for (int i = 0; i < 3; i++) {
				post_recv(p.b, 0, 64, CTX(i));
				OK(data ? fi_senddata(p.a->ep, p.a->buf, 10 + i, p.a->desc, 70 + i, p.a->peer, CTX(i)) :
					  send_with(p.a, 0, 10 + i, CTX(i), 0));
			}
			check_three(p.a->txcq, format, FI_MSG | FI_SEND);
			check_three(p.b->rxcq, format, FI_MSG | FI_RECV | data);
		}
	}
}

TEST_BOTH(cq_read_returns_at_most_count)
{
	struct pair p = open_pair(DEFAULTS);
	struct fi_cq_data_entry entries[100];

	for (int i = 0; i < 100; i++) {
		post_recv(p.b, 0, 8, CTX(i));
		post_send(p.a, 0, 8, CTX(i));
	}
	read_entries(p.a->txcq, entries, sizeof(*entries), 100);

	/* A count of zero only drives progress. */
	ssize_t none = fi_cq_read(p.b->rxcq, NULL, 0);

	CHECK(none == 0 || none == -FI_EAGAIN);
	for (int done = 0, count = 1; done < 100; done += count, count += 2) {
		read_entries(p.b->rxcq, entries, sizeof(*entries), count);
		for (int i = 0; i < count; i++)
			CHECK_EQ(entries[i].op_context, CTX(done + i));
	}
	expect_no_completion(p.b->rxcq);
	CHECK_EQ(fi_cq_readerr(p.b->rxcq, &(struct fi_cq_err_entry){ 0 }, 0), -FI_EAGAIN);
}

TEST_BOTH(cq_one_queue_serves_both_directions)
{
	struct pair p = open_pair(OPTS(.one_cq = true));

	transfer(p.a, p.b, 100);
	transfer(p.b, p.a, 100);
	expect_no_completion(p.a->txcq);
}

TEST(cq_error_waits_its_turn_and_blocks_later_entries)
{
	struct pair p = dgram_pair(DEFAULTS);
	struct fi_cq_data_entry entries[3];

	for (int i = 0; i < 3; i++) {
		post_recv(p.b, 0, i == 1 ? 4 : 64, CTX(i));
		post_send(p.a, 0, 32, CTX(i));
	}
	read_entries(p.a->txcq, entries, sizeof(*entries), 3);
	expect_completion(p.b->rxcq, CTX(0));
	await_cq_error(p.b->rxcq);
	CHECK_EQ(fi_cq_read(p.b->rxcq, entries, 3), -FI_EAVAIL);
	REFUSED(fi_cq_readerr(p.b->rxcq, NULL, 0));
	CHECK_EQ(expect_cq_error(p.b->rxcq, CTX(1), FI_ETRUNC).flags, FI_MSG | FI_RECV);
	CHECK_EQ(fi_cq_readerr(p.b->rxcq, &(struct fi_cq_err_entry){ 0 }, 0), -FI_EAGAIN);
	expect_completion(p.b->rxcq, CTX(2));
}

TEST(cq_readerr_loses_no_success)
{
	struct pair p = msg_pair(DEFAULTS);

	post_recv(p.b, 0, 8, CTX(1));
	post_send(p.a, 0, 8, CTX(2));
	expect_completion(p.a->txcq, CTX(2));
	CHECK_EQ(fi_cq_readerr(p.b->rxcq, &(struct fi_cq_err_entry){ 0 }, 0), -FI_EAGAIN);
	REFUSED(fi_cq_read(p.b->rxcq, NULL, 1));
	expect_completion(p.b->rxcq, CTX(1));
}

TEST(cq_attributes)
{
	struct side *side = open_side(FI_EP_MSG, DEFAULTS);
	struct fid_cq *cq;

	REFUSED(fi_cq_open(side->domain, NULL, &cq, NULL));
	REFUSED(fi_cq_open(side->domain, &(struct fi_cq_attr){ .format = 99 }, &cq, NULL));
	REFUSED(fi_cq_open(side->domain, &(struct fi_cq_attr){ .wait_obj = 99 }, &cq, NULL));
	REFUSED(fi_cq_open(side->domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_SET }, &cq, NULL));
	REFUSED(fi_cq_open(side->domain, &(struct fi_cq_attr){ .flags = FI_RMA }, &cq, NULL));
	REFUSED(fi_cq_open(side->domain,
			   &(struct fi_cq_attr){ .wait_obj = FI_WAIT_FD, .wait_cond = 99 }, &cq, NULL));
	/* The vector is only a hint. */
	cq = open_cq(side, (struct fi_cq_attr){ .flags = FI_AFFINITY, .signaling_vector = 1000 });
	expect_no_completion(cq);
}

TEST_BOTH(cq_any_size_serves)
{
	static const size_t sizes[] = { 1, 1 << 24 };

	for (size_t i = 0; i < COUNT(sizes); i++) {
		struct pair p = open_pair(OPTS(.cq_size = sizes[i]));

		transfer(p.a, p.b, 8);
	}
}

/* The simulated NIC completes each message within its post. */
TEST_BOTH(cq_one_read_takes_entries_of_every_kind, .tags = SIM, .needs = DEV_IMMEDIATE_DATA)
{
	struct pair p = open_pair(DEFAULTS);
	struct fi_cq_data_entry entries[8];

	for (int i = 0; i < 4; i++) {
		post_recv(p.b, 0, 8, CTX(i));
		OK(send_with(p.a, 0, 8, CTX(i), i == 1 ? FI_REMOTE_CQ_DATA : 0));
	}
	CHECK_EQ(fi_cq_read(p.b->rxcq, entries, COUNT(entries)), 4);
	for (int i = 0; i < 4; i++)
		CHECK_EQ(entries[i].op_context, CTX(i));
}
