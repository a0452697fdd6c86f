/* A peer that speaks rxm's wire by hand over a MSG endpoint, and so can say anything. */
#pragma once

#include "rdm/rdm.h"

#define PACKET_SIZE (64 + 16384)

struct request {
	uint8_t version, byte_order, control_version, op_version;
	uint16_t port;
	uint8_t flow, unused;
	uint32_t eager_limit, depth;
	uint64_t id;
};

enum packet_type { EAGER, SEGMENT, RENDEZVOUS, READ_DONE, ATOMIC, ATOMIC_REPLY, CREDIT, WRITE_HERE, WRITE_DONE };
enum { OP_TAGGED = 1, OP_ATOMIC = 6, OP_FETCH, OP_COMPARE };
enum { FIRST = 1, MIDDLE, FINAL };

struct packet {
	uint8_t control_version, type;
	uint16_t segment_len;
	uint32_t segment_number;
	uint64_t index, id, control;
	uint8_t op_version, unused, op, unused_too;
	uint32_t flags;
	uint64_t len, data;
	union {
		uint64_t tag;
		struct {
			uint8_t datatype, op, targets;
		} atomic;
	};
	/* The body of a rendezvous, or the start of an atomic's. */
	struct {
		uint64_t addr, len, key;
	} buffers[4];
	uint64_t buffer_count;
	uint64_t rest[12];
};
#define HEADER_SIZE offsetof(struct packet, buffers)
#define RENDEZVOUS_SIZE offsetof(struct packet, rest)

struct impostor {
	struct side *side;
	uint64_t index; /* the other end's number for it */
	struct name name;
	bool ended;
	/* Packets that arrived and were not taken yet, by slot. */
	size_t lens[16], arrived, taken;
};

/* A request as stock makes it, in the name of a port where nobody listens. */
struct request plain_request(void);
/* The answer is NULL if the victim refuses; accept may be NULL, or take the victim's data. */
struct impostor *dial_with(struct side *victim, const void *data, size_t len, struct event *accept);
struct impostor *dial_as_stock(struct side *victim);
/* Takes the one request that comes to the listener, and passes its data on to the target and back. */
struct relay {
	struct impostor *near_dialler, *near_target;
};
struct side *open_impostors_listener(void);
struct relay stand_between(struct side *listener, struct side *target);
void hang_up(struct impostor *impostor);

/* Fills in the versions and the index. */
struct packet packet_for(const struct impostor *impostor, struct packet packet);
/* Each waits for its completion. False if it failed, which ends the connection. */
bool say(struct impostor *impostor, const void *bytes, size_t len);
bool reach(struct impostor *impostor, uint64_t direction, uint64_t addr, uint64_t key, size_t len);
/* What a successful read brought. */
const uint8_t *bytes_read(const struct impostor *impostor);
/* Copies out the next packet that has arrived, and gives its length, or else 0. */
size_t listen_once(struct impostor *impostor, void *packet);
