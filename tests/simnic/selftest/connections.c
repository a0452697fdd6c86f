/* rdma_cm: addresses, the handshake with QPs that the program manages, and its endings. */
#include <infiniband/ib.h>
#include <rdma/rdma_cma.h>

#include "selftest.h"

static struct rdma_event_channel *channel;
static struct rdma_cm_id *listener, *active, *passive;
static char private_data[256];

static struct rdma_cm_id *new_id(enum rdma_port_space ps)
{
	struct rdma_cm_id *id;

	REQUIRE(channel || (channel = rdma_create_event_channel()));
	REQUIRE(!rdma_create_id(channel, &id, NULL, ps));
	return id;
}

static struct sockaddr *ipv4(const char *text, in_port_t port)
{
	static struct sockaddr_in address = { .sin_family = AF_INET };

	address.sin_addr.s_addr = inet_addr(text);
	address.sin_port = port;
	return (struct sockaddr *)&address;
}

static struct rdma_cm_event next(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event, copy;

	REQUIRE(is_readable(channel->fd) && !rdma_get_cm_event(channel, &event));
	copy = *event;
	if (copy.param.conn.private_data_len)
		memcpy(private_data, copy.param.conn.private_data, copy.param.conn.private_data_len);
	REQUIRE(!rdma_ack_cm_event(event) && copy.event == type);
	return copy;
}

static struct rdma_conn_param *parameters(const struct end *end)
{
	static struct rdma_conn_param param = { "hello", 5, 0xff, 0xff, 1, 7, 7, 0, 0 };

	param.qp_num = end->qp->qp_num;
	return &param;
}

static void call(struct sockaddr *address, enum rdma_port_space ps)
{
	open_end(&a, IBV_QPT_RC, NULL);
	open_end(&b, IBV_QPT_RC, NULL);
	active = new_id(ps);
	REQUIRE(!rdma_resolve_addr(active, NULL, address, 1000) && !active->verbs);
	next(RDMA_CM_EVENT_ADDR_RESOLVED);
	REQUIRE(active->verbs == pd->context && !rdma_resolve_route(active, 1000));
	next(RDMA_CM_EVENT_ROUTE_RESOLVED);
	REQUIRE(!rdma_connect(active, parameters(&a)));
}

static void call_a_wildcard_listener(void)
{
	listener = new_id(RDMA_PS_TCP);
	REQUIRE(!rdma_bind_addr(listener, ipv4("0.0.0.0", 0)) && !listener->verbs);
	REQUIRE(!rdma_listen(listener, 1));
	call(ipv4(SIMNIC_ADDR, rdma_get_src_port(listener)), RDMA_PS_TCP);
}

static void ready(struct rdma_cm_id *id, struct end *end)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = { .qp_state = state };
		int mask;

		REQUIRE(!rdma_init_qp_attr(id, &attr, &mask) && !ibv_modify_qp(end->qp, &attr, mask));
	}
}

static void establish(void)
{
	call_a_wildcard_listener();
	struct rdma_cm_event request = next(RDMA_CM_EVENT_CONNECT_REQUEST);

	REQUIRE(request.listen_id == listener && request.param.conn.private_data_len == 56);
	REQUIRE(!memcmp(private_data, "hello\0\0", 8));
	ready(passive = request.id, &b);
	REQUIRE(!rdma_accept(passive, parameters(&b)));
	/* The passive side may send before the active one is ready. */
	REQUIRE(!post_receive(&a, 1, 8) && !post_message(&b, 2, 8, 0) && is_idle(&a));
	REQUIRE(next(RDMA_CM_EVENT_CONNECT_RESPONSE).param.conn.private_data_len == 196);
	ready(active, &a);
	expect(&a, 1, IBV_WC_SUCCESS);
	REQUIRE(!rdma_establish(active) && next(RDMA_CM_EVENT_ESTABLISHED).id == passive);
}

CASE(a_disconnect_is_confirmed_when_the_peer_answers_it, "", 0)
{
	establish();
	REQUIRE(!rdma_disconnect(active) && next(RDMA_CM_EVENT_DISCONNECTED).id == passive);
	REQUIRE(!is_readable(channel->fd) && !rdma_destroy_id(passive));
	REQUIRE(next(RDMA_CM_EVENT_DISCONNECTED).id == active);
}

CASE(a_dropped_connection_tells_both_sides, "ib", 0)
{
	establish();
	nic->drop_connections(true);
	REQUIRE(next(RDMA_CM_EVENT_DISCONNECTED).id == active);
	REQUIRE(next(RDMA_CM_EVENT_DISCONNECTED).id == passive);
	REQUIRE(!post_message(&a, 1, 8, 0));
	expect(&a, 1, IBV_WC_RETRY_EXC_ERR);
}

CASE(a_reject_carries_padded_data, "", 0)
{
	call_a_wildcard_listener();
	REQUIRE(!rdma_reject(next(RDMA_CM_EVENT_CONNECT_REQUEST).id, "no", 2));

	struct rdma_cm_event event = next(RDMA_CM_EVENT_REJECTED);

	REQUIRE(event.status == 28 && event.param.conn.private_data_len == 148);
	REQUIRE(!strcmp(private_data, "no"));
}

CASE(a_missing_or_closing_listener_rejects, "", 0)
{
	call(ipv4(SIMNIC_ADDR, htons(9)), RDMA_PS_TCP);
	REQUIRE(next(RDMA_CM_EVENT_REJECTED).status == 8 && !rdma_destroy_id(active));
	call_a_wildcard_listener();
	REQUIRE(!rdma_destroy_id(listener) && next(RDMA_CM_EVENT_REJECTED).id == active);
	REQUIRE(nic->live(SIMNIC_CM_ID) == 1);
}

CASE(addresses_bind_to_their_own_ports, "two-ports", 0)
{
	struct rdma_cm_id *first = new_id(RDMA_PS_TCP), *second = new_id(RDMA_PS_TCP);

	REQUIRE(!rdma_bind_addr(first, ipv4(SIMNIC_PORT2_ADDR, htons(9))) && first->port_num == 2);
	REQUIRE(rdma_bind_addr(second, ipv4("0.0.0.0", htons(9))) && errno == EADDRINUSE);
	REQUIRE(rdma_bind_addr(second, ipv4(SIMNIC_UNREACHABLE_ADDR, 0)) && errno == EADDRNOTAVAIL);
	REQUIRE(!rdma_bind_addr(second, ipv4(SIMNIC_ADDR, htons(9))) && second->port_num == 1);
}

CASE(a_gid_is_an_address_on_infiniband, "ib", 0)
{
	struct sockaddr_ib address = { .sib_family = AF_IB };

	open_end(&a, IBV_QPT_RC, NULL);
	REQUIRE(!ibv_query_gid(pd->context, 1, 0, (union ibv_gid *)&address.sib_addr));
	listener = new_id(RDMA_PS_IB);
	REQUIRE(!rdma_bind_addr(listener, (struct sockaddr *)&address) && !rdma_listen(listener, 1));
	call(rdma_get_local_addr(listener), RDMA_PS_IB);
	REQUIRE(next(RDMA_CM_EVENT_CONNECT_REQUEST).param.conn.private_data_len == 92);
}

CASE(events_follow_a_migrated_id_and_must_be_acknowledged, "", 1)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	struct rdma_event_channel *other = rdma_create_event_channel();
	struct rdma_cm_event *event;

	REQUIRE(!rdma_resolve_addr(id, NULL, ipv4(SIMNIC_UNREACHABLE_ADDR, 0), 1000));
	REQUIRE(!rdma_migrate_id(id, other) && !is_readable(channel->fd));
	REQUIRE(!rdma_get_cm_event(other, &event) && event->event == RDMA_CM_EVENT_ADDR_ERROR);
	REQUIRE(rdma_destroy_id(id) && errno == EBUSY);
}

CASE(a_join_yields_a_group_that_a_qp_can_attach_to, "ib-grh", 0)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_UDP);

	ud_pair();
	REQUIRE(!rdma_bind_addr(id, ipv4(SIMNIC_ADDR, 0)));
	REQUIRE(!rdma_join_multicast(id, ipv4("239.1.2.3", 0), &a));

	struct rdma_ud_param group = next(RDMA_CM_EVENT_MULTICAST_JOIN).param.ud;

	REQUIRE(group.private_data == &a && group.qp_num == 0xffffff);
	REQUIRE(!ibv_attach_mcast(a.qp, &group.ah_attr.grh.dgid, group.ah_attr.dlid));
	REQUIRE(!rdma_leave_multicast(id, ipv4("239.1.2.3", 0)) && nic->live(SIMNIC_MCAST) == 1);
}

/* Over iWARP the reply readies both QPs, and private data arrives at its own length. */
static void establish_stream(void)
{
	call_a_wildcard_listener();
	struct rdma_cm_event request = next(RDMA_CM_EVENT_CONNECT_REQUEST);

	REQUIRE(request.param.conn.private_data_len == 5 && !rdma_accept(passive = request.id, parameters(&b)));
	REQUIRE(next(RDMA_CM_EVENT_ESTABLISHED).id == active && next(RDMA_CM_EVENT_ESTABLISHED).id == passive);
}

static int read_from_b(uint64_t id)
{
	return post(&a, 8, (struct ibv_send_wr){ .wr_id = id, .opcode = IBV_WR_RDMA_READ,
						 .send_flags = IBV_SEND_SIGNALED,
						 .wr.rdma = { (uintptr_t)b.memory, b.mr->rkey } });
}

CASE(an_iwarp_send_without_a_receive_succeeds_and_ends_the_connection, "iwarp", 0)
{
	establish_stream();
	REQUIRE(!post_receive(&a, 1, 8) && !post_message(&a, 2, 8, IBV_SEND_SIGNALED));
	expect(&a, 2, IBV_WC_SUCCESS);
	expect(&a, 1, IBV_WC_WR_FLUSH_ERR);
	REQUIRE(next(RDMA_CM_EVENT_DISCONNECTED).id != next(RDMA_CM_EVENT_DISCONNECTED).id);
}

CASE(an_iwarp_read_needs_the_remote_write_right, "iwarp", 0)
{
	establish_stream();
	REQUIRE(a.mr = ibv_reg_mr(pd, a.memory, 8, IBV_ACCESS_LOCAL_WRITE));
	REQUIRE(!read_from_b(1));
	expect(&a, 1, IBV_WC_LOC_PROT_ERR);
}

CASE(an_iwarp_send_completes_before_it_arrives_but_after_a_read, "cxgb4", 0)
{
	establish_stream();
	nic->hold_delivery(true);
	REQUIRE(!post_receive(&b, 1, 8) && !post_receive(&b, 2, 8) && !post_message(&a, 1, 8, IBV_SEND_SIGNALED));
	expect(&a, 1, IBV_WC_SUCCESS);
	REQUIRE(!read_from_b(2) && !post_message(&a, 3, 8, IBV_SEND_SIGNALED) && is_idle(&a) && is_idle(&b));
	nic->hold_delivery(false);
	expect(&a, 2, IBV_WC_SUCCESS);
	expect(&a, 3, IBV_WC_SUCCESS);
}

CASE(a_siw_send_overtakes_a_read, "siw", 0)
{
	establish_stream();
	nic->hold_delivery(true);
	REQUIRE(!post_receive(&b, 1, 8) && !read_from_b(1) && !post_message(&a, 2, 8, IBV_SEND_SIGNALED));
	nic->hold_delivery(false);
	expect(&a, 2, IBV_WC_SUCCESS);
	expect(&a, 1, IBV_WC_SUCCESS);
}
