/*
 * RDM endpoints for cases: opening them, driving their progress, and finding their entries.
 * With FI_PROVIDER='rustverbs;ofi_rxm' the same cases show what rxm does.
 */
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_tagged.h>

#include "traffic.h"

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
/* One size each for a single packet, for segments or a short pipeline, and for a rendezvous. */
#define SMALL 40
#define MEDIUM (40 * KIB)
#define LARGE 300000
extern const size_t size_classes[3];
#define EACH(item, array) for (typeof(&(array)[0]) item = (array); item < (array) + COUNT(array); item++)

/*
 * An enabled endpoint with FI_MSG, FI_TAGGED and FI_RMA besides opts->caps, which offers no mode
 * and no FI_MR_LOCAL. Its CQs are tagged unless opts says otherwise.
 */
struct side *open_rdm(const struct opts *opts);
struct side *open_rdm_on_port(int port, const struct opts *opts);
/* Two of them, each with the other in side->peer. */
struct pair rdm_pair(const struct opts *opts);
struct pair acquaint(struct side *a, struct side *b);
/* The same after a message each way. */
struct pair connected_pair(const struct opts *opts);
/* One whose side->peer is in another process. */
struct side *rdm_with(struct peer other, const struct opts *opts);
fi_addr_t learn(struct side *side, struct side *other);
void close_rdm(struct side *side);

/* Lets stock's rxm load beside the provider under test; call it before anything is opened. */
#define STOCK "verbs;ofi_rxm"
void admit_stock(void);

/* Progress is manual, so each wait reads the CQs of every side that is not paused. */
void turn(void);
void turn_for(int ms);
void pause_side(struct side *side);
void resume_side(struct side *side);
#define TURN_UNTIL(condition) EVENTUALLY((turn(), condition))
/* As meet, while turning. */
void meet_turning(struct peer other);

/* Repeats a post that answers -FI_EAGAIN, while turning. */
#define POSTED(call)                                                           \
	do {                                                                   \
		ssize_t posted_;                                               \
		EVENTUALLY((posted_ = call) != -FI_EAGAIN || (turn(), false)); \
		OK(posted_);                                                   \
	} while (0)

/* An entry that a turn has read. */
struct outcome {
	struct fi_cq_err_entry entry; /* err is 0 for a success */
	fi_addr_t source;
	struct name stranger; /* the err_data of FI_EADDRNOTAVAIL */
};
bool has_outcome(struct side *side, void *context);
/* Each takes the oldest entry with this context, and turns until there is one. */
struct outcome outcome_of(struct side *side, void *context);
struct outcome succeeded(struct side *side, void *context);
struct outcome failed_with(struct side *side, void *context, int err);
struct outcome failed(struct side *side, void *context);
void forget_outcomes(struct side *side);
/* After a short while, no side has an entry that the case did not take. */
void expect_quiet(void);

/* A case that ends with expect_quiet, so that a doubled or stray entry fails it. */
#define RDM_TEST(id, ...)                  \
	static void body_of_##id(void);    \
	TEST(native_##id, __VA_ARGS__)     \
	{                                  \
		body_of_##id();            \
		expect_quiet();            \
	}                                  \
	static void body_of_##id(void)

/* A send or receive, through the call that takes flags. FI_COMPLETION is implied. */
struct op {
	void *buf;
	size_t len;
	uint64_t tag, ignore, flags, data;
	bool untagged;
	void *desc;
	const fi_addr_t *addr; /* by default side->peer for a send, and any source for a receive */
	void *context;         /* by default buf */
};
ssize_t try_send(struct side *side, struct op op);
ssize_t try_recv(struct side *side, struct op op);
/* Both give the operation's context. */
void *send_op(struct side *side, struct op op);
void *recv_op(struct side *side, struct op op);
#define SEND(side, ...) send_op(side, (struct op){ .buf = __VA_ARGS__ })
#define RECV(side, ...) recv_op(side, (struct op){ .buf = __VA_ARGS__ })

/* Peeks until a message with this tag is waiting; flags may add FI_CLAIM or FI_DISCARD. */
struct outcome await_unexpected(struct side *side, uint64_t tag, uint64_t flags, void *context);

/* Unregistered buffers that last until the case ends, with a guard on both sides. */
uint8_t *blank(size_t len);
uint8_t *filled(size_t len, unsigned seed);
void check_guards(const uint8_t *buf, size_t len);

/* The receive into a blank buffer succeeds with these bytes. */
struct outcome received(struct side *side, void *buf, size_t len, unsigned seed);
/* Moves one tagged message from unregistered memory to side->peer, and checks it. */
struct outcome pass(struct side *from, struct side *to, size_t len);

/* Where a peer may reach memory. */
struct window {
	uint64_t addr, key;
};
struct window window_on(struct side *side, void *buf, size_t len, uint64_t access);
#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

/* A read or write of side->peer's memory, with buf as its context. FI_COMPLETION is implied. */
void *post_rma(struct side *side, uint64_t direction, void *buf, size_t len, struct window at,
	       uint64_t flags);
/* Adds to a 64-bit word of side->peer's, and gives what it held. */
uint64_t fetch_add(struct side *side, struct window at, uint64_t amount);
/* Runs each type and operation that p.a offers on the start of p.b's buffer. */
void check_every_atomic(struct pair p);
/* Sends and writes from p.a; by_default means that its op_flags ask for the level. */
void check_delivery_completion(struct pair p, bool by_default);
void check_match_completion(struct pair p);
/* The client's first message, to a server with FI_SOURCE_ERR, and an answer to it. */
void check_stranger_is_named(struct side *server, struct side *client, size_t len, bool unexpected);
/* Both send before either has made progress. */
void check_dialling_at_once(struct pair p, int head_start_ms);
