/* Posts that may be refused, and completions that may be errors. */
#pragma once

#include "core/common.h"

/* libfabric's headers name this flag only in later releases. */
#define RESCAN (1ULL << 35)

struct pair pair_of(enum fi_ep_type type, const struct opts *opts);

/* Gives b one more endpoint on its CQs, and has both sides use that from here on. */
void replace_endpoints(struct pair p);

/* Keeps sends in flight where the rig can; a kernel device is slow enough by itself. */
void hold_on_sim(bool on);

/* An RMA operation (FI_READ or FI_WRITE) between the same offset of both sides' buffers. */
struct rma {
	uint64_t op;
	size_t at, len;
	void *context;
	uint64_t flags, data;
	bool wrong_key;
};
ssize_t rma_with(struct side *from, struct side *to, struct rma rma);
uint64_t wrong_key(struct side *side);

/* Repeats a post while it answers -FI_EAGAIN; it must then succeed. */
#define POST(call)                                          \
	do {                                                \
		ssize_t posted_;                            \
		EVENTUALLY((posted_ = call) != -FI_EAGAIN); \
		OK(posted_);                                \
	} while (0)

/* The CQ's next entry of either kind: err is 0 for a success. */
bool poll_outcome(struct fid_cq *cq, struct fi_cq_err_entry *outcome);
struct fi_cq_err_entry next_outcome(struct fid_cq *cq);

/* The CQ's next entries, successes or errors, are for CTX(first) and those after it. */
void expect_outcomes(struct fid_cq *cq, int first, int count);

/* The EQ's next entry of either kind: the event, or minus the error; 0 if there is none. */
int poll_notice(struct fid_eq *eq, struct fid **fid);

/* The endpoint is told, exactly once, that its connection has ended. */
void expect_one_shutdown(struct side *side);

struct fid_cntr *open_cntr(struct side *side, enum fi_wait_obj wait);

/* Has libfabric start up. The stock provider makes verbs calls of its own meanwhile. */
void load_providers(void);

/* Runs a shell command, which must succeed, and returns the number that it printed. */
__attribute__((format(printf, 1, 2))) long shell(const char *format, ...);

/* On the simulated NIC: how often a read that finds nothing polls the device, on average. */
int polls_of_an_empty_read(struct fid_cq *cq);
