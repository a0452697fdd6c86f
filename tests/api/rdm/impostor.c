/* The hand-written peer's connection and its posts. */
#include "rdm/impostor.h"

#define NO_CREDITS 2
#define FLOW_IN_ACCEPT 12
#define SLOTS COUNT(((struct impostor *)NULL)->lens)
/* The buffer holds the receives, then one packet or RMA operation going out. */
#define OUTGOING (SLOTS * PACKET_SIZE)
#define IMPOSTOR OPTS(.provider = "rustverbs", .caps = FI_RMA, .buf_size = OUTGOING + PACKET_SIZE + 1)

struct request plain_request(void)
{
	static uint32_t requests;

	return (struct request){ 1, 2, 4, 3, free_port(), .flow = NO_CREDITS, .eager_limit = 16384, .depth = SLOTS,
				 .id = (uint64_t)++requests << 32 | 7 };
}

static struct impostor *prepare(struct side *side, struct fi_info *info)
{
	struct impostor *impostor = zeroed(sizeof(*impostor));

	impostor->side = side;
	enabled_ep(side, info, NULL);
	for (size_t slot = 0; slot < SLOTS; slot++)
		post_recv(side, slot * PACKET_SIZE, PACKET_SIZE, NULL);
	return impostor;
}

static bool await_connection(struct impostor *impostor, struct event *event)
{
	struct fi_eq_cm_entry *entry = zeroed(sizeof(*entry) + sizeof(event->data));
	struct fi_eq_err_entry error = { 0 };
	ssize_t len;

	TURN_UNTIL((len = fi_eq_read(impostor->side->eq, &event->type, entry, sizeof(*entry) + sizeof(event->data), 0)) != -FI_EAGAIN);
	if (len == -FI_EAVAIL) {
		CHECK_GE(fi_eq_readerr(impostor->side->eq, &error, 0), 1);
		CHECK_EQ(error.err, FI_ECONNREFUSED);
		return false;
	}
	CHECK_EQ(event->type, FI_CONNECTED);
	memcpy(event->data, entry->data, event->data_len = len - sizeof(*entry));
	return true;
}

struct impostor *dial_with(struct side *victim, const void *data, size_t len, struct event *accept)
{
	struct side *side = open_client(name_of(&victim->ep->fid), IMPOSTOR);
	struct impostor *impostor = prepare(side, side->info);
	struct event event = { 0 };

	OK(fi_connect(side->ep, side->info->dest_addr, data, len));
	if (!await_connection(impostor, &event)) {
		hang_up(impostor);
		return NULL;
	}
	memcpy(&impostor->index, event.data, sizeof(uint32_t));
	if (accept)
		*accept = event;
	return impostor;
}

struct impostor *dial_as_stock(struct side *victim)
{
	struct request request = plain_request();
	struct impostor *impostor = dial_with(victim, &request, sizeof(request), NULL);

	CHECK(impostor);
	impostor->name = socket_name(test_addr(), request.port);
	return impostor;
}

struct side *open_impostors_listener(void)
{
	return open_server(IMPOSTOR);
}

struct relay stand_between(struct side *listener, struct side *target)
{
	struct event request, accept;
	struct relay relay;

	TURN_UNTIL(poll_event(listener->eq, &request));
	/* As a new peer each time, at a port where nobody listens. */
	memcpy(request.data + offsetof(struct request, port), &(uint16_t){ free_port() }, sizeof(uint16_t));
	request.data[offsetof(struct request, flow)] = NO_CREDITS;
	CHECK(relay.near_target = dial_with(target, request.data, request.data_len, &accept));
	relay.near_dialler = prepare(listener, request.info);
	accept.data[FLOW_IN_ACCEPT] = NO_CREDITS;
	OK(fi_accept(listener->ep, accept.data, accept.data_len));
	CHECK(await_connection(relay.near_dialler, &request));
	CLOSE(listener->pep);
	return relay;
}

void hang_up(struct impostor *impostor)
{
	CLOSE(impostor->side->ep);
	impostor->ended = true;
}

struct packet packet_for(const struct impostor *impostor, struct packet packet)
{
	packet.control_version = 4;
	packet.op_version = 2;
	packet.index ^= impostor->index;
	return packet;
}

/* Reading the EQ is also what flushes the posts of a connection that the other end has ended. */
static void notice_the_end(struct impostor *impostor)
{
	impostor->ended |= poll_notice(impostor->side->eq, &(struct fid *){ NULL });
}

static void take_arrivals(struct impostor *impostor)
{
	notice_the_end(impostor);
	for (struct fi_cq_err_entry entry; poll_outcome(impostor->side->rxcq, &entry);) {
		if (entry.err)
			impostor->ended = true;
		else
			impostor->lens[impostor->arrived++ % SLOTS] = entry.len;
	}
}

static bool finish(struct impostor *impostor, ssize_t posted)
{
	struct fi_cq_err_entry entry = { .err = -posted };

	if (!posted)
		TURN_UNTIL((notice_the_end(impostor), poll_outcome(impostor->side->txcq, &entry)));
	impostor->ended |= entry.err;
	return !entry.err;
}

bool say(struct impostor *impostor, const void *bytes, size_t len)
{
	memcpy(impostor->side->buf + OUTGOING, bytes, len);
	return finish(impostor, send_with(impostor->side, OUTGOING, len, NULL, FI_COMPLETION));
}

bool reach(struct impostor *impostor, uint64_t direction, uint64_t addr, uint64_t key, size_t len)
{
	struct side *side = impostor->side;
	struct iovec iov = { side->buf + OUTGOING, len };
	struct fi_rma_iov target = { addr, len, key };
	struct fi_msg_rma msg = { &iov, &side->desc, 1, 0, &target, 1, NULL, 0 };

	return finish(impostor, direction == FI_READ ? fi_readmsg(side->ep, &msg, 0) :
						       fi_writemsg(side->ep, &msg, FI_DELIVERY_COMPLETE));
}

const uint8_t *bytes_read(const struct impostor *impostor)
{
	return impostor->side->buf + OUTGOING;
}

size_t listen_once(struct impostor *impostor, void *packet)
{
	take_arrivals(impostor);
	if (impostor->taken == impostor->arrived)
		return 0;
	size_t slot = impostor->taken++ % SLOTS, len = impostor->lens[slot];

	memcpy(packet, impostor->side->buf + slot * PACKET_SIZE, len);
	impostor->ended |= recv_with(impostor->side, slot * PACKET_SIZE, PACKET_SIZE, NULL, FI_COMPLETION) != 0;
	return len;
}
