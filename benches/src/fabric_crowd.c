/*
 * An RDM endpoint among more peers than one process could give an RDM endpoint each. Every peer is
 * a connected endpoint that speaks the wire of docs/rdm.md, and only the hub's calls are counted.
 */
#include <rdma/fi_cm.h>
#include <valgrind/callgrind.h>

#include "fabric.h"
#include "tagged.h"

struct request {
	uint8_t versions[4];
	uint16_t port;
	uint8_t flow, unused;
	uint32_t eager_limit, receives;
	uint64_t id;
	char mark[5];
};

struct packet {
	uint32_t flags, index;
	uint64_t tag, data;
	char payload[MESSAGE_BYTES];
};

struct member {
	struct fid_ep *ep;
	/* What the hub calls its connection, and its address. */
	uint32_t index;
	fi_addr_t name;
};

struct crowd {
	struct end *hub;
	struct side side;
	struct member *members;
	unsigned count, round;
	char *memory;
	void *descriptor;
};

static void prepare(const struct job *job)
{
	prepare_ends(job);
	open_domain(job);
}

static struct member join(struct crowd *crowd, struct fi_info *route, uint16_t port)
{
	enum { LITTLE = 2, BIG = 1, NO_CREDITS = 2 };
	struct request request = { { 1, __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? LITTLE : BIG, 4, 3 }, port, NO_CREDITS,
				   .eager_limit = 16384, .id = 1ULL << 32, .mark = { 'r', 'v', 'b', 's', 1 } };
	struct fid_ep *ep = open_endpoint(&crowd->side, route);
	struct sockaddr_in address = *(struct sockaddr_in *)route->dest_addr;
	uint64_t id;

	MUST(fi_connect(ep, route->dest_addr, &request, sizeof(request)));
	await_event(FI_CONNECTED, &id, sizeof(id));
	address.sin_port = htons(port);
	return (struct member){ ep, id, name_address(crowd->hub, &address) };
}

static void *open_crowd(const struct job *job)
{
	struct crowd *crowd = zeroed(sizeof(*crowd));

	*crowd = (struct crowd){ open_end(), open_side(&job->workload, NULL), zeroed(job->peers * sizeof(struct member)),
				 job->peers, .memory = zeroed(MEMORY_BYTES) };
	crowd->descriptor = fi_mr_desc(register_memory(crowd->memory, MEMORY_BYTES));

	struct sockaddr_in hub = address_of(crowd->hub);
	struct fi_info *route = find_route(job, &hub);

	for (unsigned i = 0; i < crowd->count; i++)
		crowd->members[i] = join(crowd, route, i + 1);
	return crowd;
}

#define UNCOUNTED(calls)                  \
	do {                              \
		CALLGRIND_TOGGLE_COLLECT; \
		calls;                    \
		CALLGRIND_TOGGLE_COLLECT; \
	} while (0)

static void post(void *opaque)
{
	struct crowd *crowd = opaque;
	struct member *member = &crowd->members[crowd->round / 2 % crowd->count];
	struct buffer buffer = { crowd->memory + SLOT_BYTES, .size = MESSAGE_BYTES };
	struct packet packet = { 0x80000080 | FI_TAGGED, .index = member->index };

	if (crowd->round++ % 2) {
		UNCOUNTED(MUST(fi_recv(crowd->side.shared, crowd->memory, SLOT_BYTES, crowd->descriptor, 0, crowd)));
		MUST(send_tagged(crowd->hub, member->name, buffer, 0, false) - 1);
	} else {
		receive_tagged(crowd->hub, buffer, 0);
		UNCOUNTED(MUST(fi_inject(member->ep, &packet, sizeof(packet), 0)));
	}
}

static unsigned reap(void *opaque)
{
	struct crowd *crowd = opaque;
	bool hub_has_sent = crowd->round % 2 == 0;
	struct fi_cq_data_entry entry;
	unsigned reads = 1;

	while (!(hub_has_sent ? reap_sends : reap_receives)(crowd->hub, 1))
		reads++;
	if (hub_has_sent)
		UNCOUNTED(MUST(fi_cq_read(crowd->side.receive_cq, &entry, 1)));
	return reads;
}

const struct interface crowd_rounds = { prepare, open_crowd, post, reap };
