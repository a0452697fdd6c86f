/* Polls CQs and EQs, and says in words what came instead of what was expected. */
#include "harness.h"

#define QUIET_MS 30

struct cm_entry {
	struct fid *fid;
	struct fi_info *info;
	uint8_t data[256];
};

static void reject_cq_error(struct fid_cq *cq, ssize_t result)
{
	struct fi_cq_err_entry error = { 0 };

	if (result != -FI_EAVAIL)
		return;
	CHECK_EQ(fi_cq_readerr(cq, &error, 0), 1);
	FAIL("unexpected CQ error for context %p: %s (%s)", error.op_context,
	     fi_strerror(error.err), fi_cq_strerror(cq, error.prov_errno, error.err_data, NULL, 0));
}

struct fi_cq_tagged_entry next_completion(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry = { 0 };
	ssize_t result;

	EVENTUALLY((result = fi_cq_read(cq, &entry, 1)) != -FI_EAGAIN);
	reject_cq_error(cq, result);
	CHECK_EQ(result, 1);
	return entry;
}

struct fi_cq_tagged_entry expect_completion(struct fid_cq *cq, void *context)
{
	struct fi_cq_tagged_entry entry = next_completion(cq);

	CHECK_EQ(entry.op_context, context);
	return entry;
}

fi_addr_t expect_source(struct fid_cq *cq, void *context)
{
	struct fi_cq_tagged_entry entry;
	fi_addr_t source = 0xbad;
	ssize_t result;

	EVENTUALLY((result = fi_cq_readfrom(cq, &entry, 1, &source)) != -FI_EAGAIN);
	reject_cq_error(cq, result);
	CHECK_EQ(result, 1);
	CHECK_EQ(entry.op_context, context);
	return source;
}

void await_cq_error(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry;
	ssize_t result;

	EVENTUALLY((result = fi_cq_read(cq, &entry, 1)) != -FI_EAGAIN);
	CHECK_EQ(result, -FI_EAVAIL);
}

struct fi_cq_err_entry next_cq_error(struct fid_cq *cq)
{
	struct fi_cq_err_entry error = { 0 };

	await_cq_error(cq);
	CHECK_EQ(fi_cq_readerr(cq, &error, 0), 1);
	return error;
}

struct fi_cq_err_entry expect_cq_error(struct fid_cq *cq, void *context, int err)
{
	struct fi_cq_err_entry error = next_cq_error(cq);

	if (error.err != err)
		note("%s", fi_cq_strerror(cq, error.prov_errno, error.err_data, NULL, 0));
	CHECK_EQ(-error.err, -err);
	CHECK_EQ(error.op_context, context);
	return error;
}

void expect_no_completion(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry;

	for (int i = 0; i < 2; i++) {
		sleep_ms(i * QUIET_MS);
		ssize_t result = fi_cq_read(cq, &entry, 1);

		reject_cq_error(cq, result);
		CHECK_EQ(result, -FI_EAGAIN);
	}
}

bool poll_event(struct fid_eq *eq, struct event *event)
{
	const size_t header = sizeof(struct fi_eq_cm_entry);
	struct fi_eq_err_entry error = { 0 };
	struct cm_entry entry = { 0 };
	uint32_t type;
	ssize_t len = fi_eq_read(eq, &type, &entry, sizeof(entry), 0);

	if (len == -FI_EAGAIN)
		return false;
	if (len == -FI_EAVAIL && fi_eq_readerr(eq, &error, 0) > 0)
		FAIL("unexpected EQ error for %p: %s", (void *)error.fid, fi_strerror(error.err));
	CHECK_GE(len, header);
	*event = (struct event){ .type = type, .fid = entry.fid, .data_len = len - header };
	memcpy(event->data, entry.data, event->data_len);
	if (type == FI_CONNREQ)
		event->info = own_info(entry.info);
	return true;
}

void expect_no_event(struct fid_eq *eq)
{
	struct event event;

	for (int i = 0; i < 2; i++) {
		sleep_ms(i * QUIET_MS);
		if (poll_event(eq, &event))
			FAIL("unexpected %s", fi_tostr(&event.type, FI_TYPE_EQ_EVENT));
	}
}

static ssize_t peek(struct fid_eq *eq)
{
	struct cm_entry entry;
	uint32_t type;

	return eq ? fi_eq_read(eq, &type, &entry, sizeof(entry), FI_PEEK) : -FI_EAGAIN;
}

struct event expect_event_driving(struct fid_eq *eq, uint32_t type, struct fid *fid,
				  struct fid_eq *other)
{
	struct event event;

	EVENTUALLY(poll_event(eq, &event) || (peek(other), false));
	CHECK_EQ(event.type, type);
	CHECK_EQ(event.fid, fid);
	return event;
}

struct event expect_event(struct fid_eq *eq, uint32_t type, struct fid *fid)
{
	return expect_event_driving(eq, type, fid, NULL);
}

void await_eq_error(struct fid_eq *eq, struct fid_eq *other)
{
	ssize_t result;

	EVENTUALLY((peek(other), result = peek(eq)) != -FI_EAGAIN);
	CHECK_EQ(result, -FI_EAVAIL);
}

struct fi_eq_err_entry expect_eq_error(struct fid_eq *eq, struct fid *fid, struct fid_eq *other)
{
	struct fi_eq_err_entry error = { 0 };

	await_eq_error(eq, other);
	CHECK_EQ(fi_eq_readerr(eq, &error, 0), sizeof(error));
	CHECK_EQ(error.fid, fid);
	return error;
}
