/* Failed operations: each is reported once, with its own context and flags, within bounds. */
#include "traffic.h"

static struct pair named_pair(const struct opts *opts)
{
	struct pair p = { .b = open_server(opts) };

	p.a = open_client(name_of(&p.b->pep->fid), opts);
	connect_sides(p.a, p.b, CTX(77));
	return p;
}

/* fi_endpoint(3): an operation with no context of its own fails with the endpoint's. */
TEST(fault_failed_inject_has_an_error_entry, .needs = DEV_ACKNOWLEDGEMENTS)
{
	for (int with_data = 0; with_data < 2; with_data++) {
		struct pair p = named_pair(OPTS(.caps = FI_RMA));
		uint64_t addr = remote(p.b, 0), key = wrong_key(p.b);

		post_recv(p.b, 0, 8, CTX(1));
		OK(fi_inject_write(p.a->ep, "right", 6, 0, addr, fi_mr_key(p.b->mr)));
		OK(with_data ? fi_inject_writedata(p.a->ep, "wrong", 6, 1, 0, addr, key) :
			       fi_inject_write(p.a->ep, "wrong", 6, 0, addr, key));
		CHECK_EQ(expect_cq_error(p.a->txcq, CTX(77), FI_EACCES).flags, FI_RMA | FI_WRITE);
		expect_no_completion(p.a->txcq);
		CHECK_MEM(p.b->buf, "right", 6);
	}
}

TEST(fault_failed_rma_keeps_its_flags_and_flushes_the_rest, .needs = DEV_ACKNOWLEDGEMENTS)
{
	enum cause { KEY, BOUNDS, ACCESS, CAUSES };

	for (int row = 0; row < 2 * CAUSES; row++) {
		struct pair p = msg_pair(OPTS(.caps = FI_RMA, .tx_bind = FI_SELECTIVE_COMPLETION));
		struct rma rma = { row % 2 ? FI_READ : FI_WRITE, .len = 2000, CTX(1), .wrong_key = row / 2 == KEY };

		note("row %d", row);
		post_recv(p.a, 0, 8, CTX(5));
		OK(rma_with(p.a, p.b, (struct rma){ FI_WRITE, .len = 8, CTX(0) }));
		if (row / 2 == BOUNDS)
			rma.at = BUF_SIZE / 2, p.b->buf += BUF_SIZE / 2 - 1000;
		if (row / 2 == ACCESS)
			p.b->mr = register_memory(p.b, p.b->buf, BUF_SIZE, FI_RECV);
		/* One chain, so that all four are accepted before the first fails. */
		rma.flags = FI_MORE;
		OK(rma_with(p.a, p.b, rma));
		OK(send_with(p.a, 0, 8, CTX(2), FI_COMPLETION | FI_MORE));
		OK(rma_with(p.a, p.b, (struct rma){ FI_READ, .len = 8, CTX(3), FI_MORE }));
		OK(rma_with(p.a, p.b, (struct rma){ FI_WRITE, .len = 8, CTX(4) }));
		CHECK_EQ(expect_cq_error(p.a->txcq, CTX(1), FI_EACCES).flags, FI_RMA | rma.op);
		CHECK_EQ(expect_cq_error(p.a->txcq, CTX(2), FI_ECANCELED).flags, FI_MSG | FI_SEND);
		CHECK_EQ(expect_cq_error(p.a->txcq, CTX(3), FI_ECANCELED).flags, FI_RMA | FI_READ);
		CHECK_EQ(expect_cq_error(p.a->txcq, CTX(4), FI_ECANCELED).flags, FI_RMA | FI_WRITE);
		CHECK_EQ(expect_cq_error(p.a->rxcq, CTX(5), FI_ECANCELED).flags, FI_MSG | FI_RECV);
		CLOSE(p.a->ep);
		expect_no_completion(p.a->txcq);
	}
}

static void send_with_a_wrong_descriptor(struct side *side)
{
	struct fid_mr *small = register_memory(side, zeroed(8), 8, FI_SEND);

	OK(fi_send(side->ep, side->buf, side->info->ep_attr->max_msg_size, fi_mr_desc(small), side->peer, CTX(1)));
	CHECK_EQ(expect_cq_error(side->txcq, CTX(1), FI_EACCES).flags, FI_MSG | FI_SEND);
}

/* A datagram endpoint has no connection to end, and a NIC only pauses its send queue. */
TEST(fault_datagram_endpoint_survives_a_bad_send, .tags = SIM)
{
	struct pair p = dgram_pair(DEFAULTS);

	send_with_a_wrong_descriptor(p.a);
	transfer(p.a, p.b, 1000);
	transfer(p.b, p.a, 1000);
}

/* Soft-RoCE puts the whole QP in the error state instead. */
TEST(fault_datagram_endpoint_that_the_device_ends_loses_nothing, .tags = RXE)
{
	struct pair p = dgram_pair(DEFAULTS);

	post_recv(p.a, 0, 8, CTX(2));
	send_with_a_wrong_descriptor(p.a);
	CHECK_EQ(expect_cq_error(p.a->rxcq, CTX(2), FI_ECANCELED).flags, FI_MSG | FI_RECV);
	CHECK_EQ(fi_inject(p.a->ep, "more", 4, p.a->peer), -FI_ENOTCONN);
}

TEST(fault_shutdown_is_reported_once)
{
	enum ending { SHUTDOWN, TWICE, BOTH, ANSWERED, CLOSING, AFTER_ERROR, ENDINGS };

	for (int row = 0; row < 2 * ENDINGS; row++) {
		struct pair p = msg_pair(OPTS(.caps = FI_RMA));
		struct side *ender = row % 2 ? p.a : p.b, *other = row % 2 ? p.b : p.a;
		enum ending ending = row / 2;
		int own_events = 0;
		struct fid *fid;

		note("row %d", row);
		post_recv(other, 0, 8, CTX(1));
		if (ending == AFTER_ERROR) {
			OK(rma_with(ender, other, (struct rma){ FI_READ, .len = 8, .wrong_key = true }));
			next_cq_error(ender->txcq);
		}
		if (ending == CLOSING)
			CLOSE(ender->ep);
		else
			OK(fi_shutdown(ender->ep, 0));
		if (ending == TWICE || ending == BOTH)
			OK(fi_shutdown(ending == BOTH ? other->ep : ender->ep, 0));
		expect_event(other->eq, FI_SHUTDOWN, &other->ep->fid);
		if (ending == ANSWERED)
			OK(fi_shutdown(other->ep, 0));
		expect_cq_error(other->rxcq, CTX(1), FI_ECANCELED);
		expect_no_event(other->eq);
		while (poll_notice(ender->eq, &fid))
			own_events++;
		CHECK_LE(own_events, ending != CLOSING);
	}
}

/* fi_cm(3): every cancelled operation is written before fi_shutdown returns. */
TEST(fault_shutdown_cancels_before_it_returns)
{
	struct pair p = msg_pair(DEFAULTS);
	struct fi_cq_err_entry outcome;

	for (int i = 0; i < 10; i++)
		post_recv(p.a, 0, 8, CTX(i));
	OK(fi_shutdown(p.a->ep, 0));
	for (int i = 0; i < 10; i++) {
		CHECK(poll_outcome(p.a->rxcq, &outcome));
		CHECK(outcome.err == FI_ECANCELED && outcome.op_context == CTX(i));
	}
	ssize_t posted = send_with(p.a, 0, 8, CTX(10), 0);

	CHECK_NE(posted, -FI_EAGAIN);
	if (!posted)
		expect_cq_error(p.a->txcq, CTX(10), FI_ECANCELED);
}

static const size_t rooms[] = { 1, 7, 31, 32, 100 };

static void check_err_data(const uint8_t *buffer, size_t room, const void *data, size_t size,
			   const void *whole, size_t whole_size)
{
	uint8_t expected[128];

	CHECK_EQ(data, buffer);
	CHECK_EQ(size, room < whole_size ? room : whole_size);
	memcpy(memset(expected, 0xee, sizeof(expected)), whole, size);
	CHECK_MEM(buffer, expected, sizeof(expected));
}

TEST(fault_eq_err_data_stays_in_the_callers_buffer)
{
	struct side *server = open_server(DEFAULTS);
	struct side *client = open_client(name_of(&server->pep->fid), DEFAULTS);

	fill(server->buf, 55, 1);
	for (size_t i = 0; i < COUNT(rooms); i++) {
		uint8_t buffer[128];
		struct fi_eq_err_entry error = { .err_data = memset(buffer, 0xee, 128), .err_data_size = rooms[i] };

		start_connect(client, NULL);
		struct event request = expect_event_driving(server->eq, FI_CONNREQ, &server->pep->fid, client->eq);

		OK(fi_reject(server->pep, request.info->handle, server->buf, 55));
		await_eq_error(client->eq, server->eq);
		CHECK_EQ(fi_eq_readerr(client->eq, &error, 0), sizeof(error));
		check_err_data(buffer, rooms[i], error.err_data, error.err_data_size, server->buf, 55);
	}
}

TEST(fault_cq_err_data_stays_in_the_callers_buffer)
{
	struct side *sender = open_dgram(DEFAULTS), *server = open_dgram(OPTS(.caps = FI_SOURCE | FI_SOURCE_ERR));
	struct ud_addr whole;

	sender->peer = insert(sender, name_of(&server->ep->fid));
	post_recv(server, 0, 8, CTX(1));
	post_send(sender, 0, 8, CTX(2));
	memcpy(&whole, expect_cq_error(server->rxcq, CTX(1), FI_EADDRNOTAVAIL).err_data, sizeof(whole));
	for (size_t i = 0; i < COUNT(rooms); i++) {
		uint8_t buffer[128];
		struct fi_cq_err_entry error = { .err_data = memset(buffer, 0xee, 128), .err_data_size = rooms[i] };

		post_recv(server, 0, 8, CTX(1));
		post_send(sender, 0, 8, CTX(2));
		await_cq_error(server->rxcq);
		CHECK_EQ(fi_cq_readerr(server->rxcq, &error, 0), 1);
		check_err_data(buffer, rooms[i], error.err_data, error.err_data_size, &whole, sizeof(whole));
	}
}
