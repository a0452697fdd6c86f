/* Waits, for at most PATIENCE_MS, for what a queue must deliver next. */
#pragma once

#include <rdma/fi_eq.h>

/* The tagged entry begins with each smaller format; fields that a CQ lacks are zero. */
struct fi_cq_tagged_entry next_completion(struct fid_cq *cq);
struct fi_cq_tagged_entry expect_completion(struct fid_cq *cq, void *context);

/* As expect_completion, through fi_cq_readfrom; returns the source. */
fi_addr_t expect_source(struct fid_cq *cq, void *context);

/* Waits until the CQ answers -FI_EAVAIL, and leaves the error unread. */
void await_cq_error(struct fid_cq *cq);

/* err_data is the provider's own buffer. */
struct fi_cq_err_entry next_cq_error(struct fid_cq *cq);
struct fi_cq_err_entry expect_cq_error(struct fid_cq *cq, void *context, int err);

/* Nothing arrives within a short time. */
void expect_no_completion(struct fid_cq *cq);
void expect_no_event(struct fid_eq *eq);

struct event {
	uint32_t type;
	struct fid *fid;
	struct fi_info *info; /* of FI_CONNREQ; owned by the case */
	size_t data_len;
	uint8_t data[256];
};

/* False if the EQ is empty; an error entry fails the case. */
bool poll_event(struct fid_eq *eq, struct event *event);
struct event expect_event(struct fid_eq *eq, uint32_t type, struct fid *fid);

/*
 * A handshake advances only while both EQs are read, so with both ends in one thread
 * these peek at the other EQ meanwhile. It may be NULL.
 */
struct event expect_event_driving(struct fid_eq *eq, uint32_t type, struct fid *fid,
				  struct fid_eq *other);
void await_eq_error(struct fid_eq *eq, struct fid_eq *other);
struct fi_eq_err_entry expect_eq_error(struct fid_eq *eq, struct fid *fid, struct fid_eq *other);
