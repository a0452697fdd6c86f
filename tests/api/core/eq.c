/* Event queues: user events, peeking and attributes. Connection events are in cm.c. */
#include "core/common.h"

static struct fid_eq *writable_eq(size_t size)
{
	return open_eq(open_side(FI_EP_MSG, DEFAULTS),
		       (struct fi_eq_attr){ .size = size, .flags = FI_WRITE });
}

static void write_event(struct fid_eq *eq, uint64_t number)
{
	struct fi_eq_entry entry = { &eq->fid, CTX(number), number };

	CHECK_EQ(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof(entry), 0), sizeof(entry));
}

static void read_event(struct fid_eq *eq, uint64_t number, uint64_t flags)
{
	struct fi_eq_entry entry[2];
	uint32_t type;

	CHECK_EQ(fi_eq_read(eq, &type, entry, sizeof(entry), flags), sizeof(*entry));
	CHECK_EQ(type, FI_NOTIFY);
	CHECK_EQ(entry->fid, &eq->fid);
	CHECK_EQ(entry->context, CTX(number));
	CHECK_EQ(entry->data, number);
}

TEST(eq_user_events_keep_their_order)
{
	struct fid_eq *eq = writable_eq(100);

	for (int i = 0; i < 100; i++)
		write_event(eq, i);
	for (int i = 0; i < 100; i++)
		read_event(eq, i, 0);
	expect_no_event(eq);
	CHECK_EQ(fi_eq_readerr(eq, &(struct fi_eq_err_entry){ 0 }, 0), -FI_EAGAIN);
	/* Closing must release an event that was never read. */
	write_event(eq, 0);
}

TEST(eq_peek_leaves_the_event)
{
	struct fid_eq *eq = writable_eq(0);

	write_event(eq, 1);
	write_event(eq, 2);
	read_event(eq, 1, FI_PEEK);
	read_event(eq, 1, FI_PEEK);
	read_event(eq, 1, 0);
	read_event(eq, 2, FI_PEEK);
	read_event(eq, 2, 0);
	expect_no_event(eq);
}

TEST(eq_user_event_keeps_any_type_and_length)
{
	struct fid_eq *eq = writable_eq(0);
	uint8_t sent[200], got[256];
	uint32_t type;

	/* FI_CONNREQ must not make the provider take the bytes for an fi_info. */
	fill(sent, sizeof(sent), 1);
	CHECK_EQ(fi_eq_write(eq, FI_CONNREQ, sent, sizeof(sent), 0), sizeof(sent));
	CHECK_EQ(fi_eq_write(eq, 12345, sent, 3, 0), 3);
	CHECK_EQ(fi_eq_write(eq, FI_CONNREQ, sent, sizeof(sent), 0), sizeof(sent));

	CHECK_EQ(fi_eq_read(eq, &type, got, sizeof(got), 0), sizeof(sent));
	CHECK_EQ(type, FI_CONNREQ);
	CHECK_FILLED(got, sizeof(sent), 1);
	CHECK_EQ(fi_eq_read(eq, &type, got, sizeof(got), 0), 3);
	CHECK_EQ(type, 12345);
}

TEST(eq_bad_arguments_lose_no_event)
{
	struct fid_eq *eq = writable_eq(0);
	struct fi_eq_entry entry;
	uint32_t type;

	write_event(eq, 1);
	CHECK_EQ(fi_eq_read(eq, &type, &entry, 4, 0), -FI_ETOOSMALL);
	REFUSED(fi_eq_read(eq, &type, NULL, sizeof(entry), 0));
	REFUSED(fi_eq_read(eq, NULL, &entry, sizeof(entry), 0));
	REFUSED(fi_eq_write(eq, FI_NOTIFY, NULL, sizeof(entry), 0));
	read_event(eq, 1, 0);
	expect_no_event(eq);
}

TEST(eq_bad_attributes_are_refused)
{
	struct side *side = open_side(FI_EP_MSG, DEFAULTS);
	struct fid_eq *eq;

	REFUSED(fi_eq_open(side->fabric, NULL, &eq, NULL));
	REFUSED(fi_eq_open(side->fabric, &(struct fi_eq_attr){ .wait_obj = 99 }, &eq, NULL));
	REFUSED(fi_eq_open(side->fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_SET }, &eq, NULL));
	REFUSED(fi_eq_open(side->fabric, &(struct fi_eq_attr){ .flags = FI_RMA }, &eq, NULL));
	open_eq(side, (struct fi_eq_attr){ .flags = FI_AFFINITY, .signaling_vector = 1000 });
}
