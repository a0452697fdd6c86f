/* Messages that do not fit, CQs that are too small, and buffers that are not registered. */
#include "traffic.h"

/* Splits the buffer in two where the endpoint allows, and poisons what lies beyond it. */
static void post_short_recv(struct side *side, size_t len, bool split)
{
	size_t first = (side->prefix + len) / 2;
	struct iovec iov[] = { { side->buf, first }, { side->buf + first, len - first } };

	fill(side->buf + len, 4096, 99);
	if (split && side->info->rx_attr->iov_limit > 1)
		OK(fi_recvv(side->srx ? side->srx : side->ep, iov, (void *[]){ side->desc, side->desc }, 2,
			    FI_ADDR_UNSPEC, CTX(1)));
	else
		post_recv(side, 0, len, CTX(1));
}

TEST(fault_long_datagram_is_truncated)
{
	for (int setup = 0; setup < 4; setup++) {
		struct pair p = dgram_pair(OPTS(.mode = setup & 1 ? FI_MSG_PREFIX : 0, .srx = setup & 2));
		size_t mtu = p.a->info->ep_attr->max_msg_size, prefix = p.b->prefix;
		const struct { size_t room, sent; } rows[] = {
			{ 4, 32 }, { 0, 1 }, { 0, mtu }, { 100, 101 }, { 100, mtu }, { mtu - 1, mtu },
		};

		for (size_t i = 0; i < 2 * COUNT(rows); i++) {
			size_t room = rows[i / 2].room, sent = rows[i / 2].sent;

			note("setup %d: %zu bytes into %zu", setup, sent, room);
			post_short_recv(p.b, prefix + room, i % 2);
			fill(p.a->buf, sent, i);
			post_send(p.a, 0, sent, CTX(2));
			expect_completion(p.a->txcq, CTX(2));
			struct fi_cq_err_entry error = expect_cq_error(p.b->rxcq, CTX(1), FI_ETRUNC);

			CHECK_EQ(error.flags, FI_MSG | FI_RECV);
			CHECK_EQ(error.len, prefix + room);
			CHECK_EQ(error.olen, sent - room);
			CHECK_FILLED(p.b->buf + prefix, room, i);
			CHECK_FILLED(p.b->buf + prefix + room, 4096, 99);
			transfer(p.a, p.b, room);
		}
	}
}

TEST(fault_long_message_is_truncated_and_ends_the_connection)
{
	static const struct { size_t room, sent; } rows[] = { { 4, 32 }, { 0, 1 }, { 9000, 9001 } };

	for (size_t i = 0; i < 2 * COUNT(rows); i++) {
		struct pair p = msg_pair(OPTS(.srx = shared_if(i % 2)));
		size_t room = rows[i / 2].room;

		note("row %zu", i);
		post_short_recv(p.b, room, i > 2);
		OK(send_with(p.a, 0, rows[i / 2].sent, CTX(2), FI_TRANSMIT_COMPLETE));
		CHECK_EQ(expect_cq_error(p.b->rxcq, CTX(1), FI_ETRUNC).flags, FI_MSG | FI_RECV);
		CHECK_FILLED(p.b->buf + room, 4096, 99);
		struct fi_cq_err_entry error = next_cq_error(p.a->txcq);

		CHECK_EQ(error.op_context, CTX(2));
		CHECK_EQ(error.flags, FI_MSG | FI_SEND);
		expect_event_driving(p.b->eq, FI_SHUTDOWN, &p.b->ep->fid, p.a->eq);
		expect_one_shutdown(p.a);
		expect_no_event(p.b->eq);
	}
}

TEST(fault_oversized_sends_are_refused)
{
	FOR_EACH_TYPE(type) {
		bool connected = type == FI_EP_MSG;
		struct pair p = pair_of(type, OPTS(.caps = connected ? FI_RMA : 0));
		size_t most = p.a->info->ep_attr->max_msg_size, inject = p.a->info->tx_attr->inject_size;
		/* The last two would pass if the length were cut to 32 bits, or the sum wrapped. */
		const size_t lens[] = { most + 1, (size_t)UINT32_MAX + 9, SIZE_MAX };
		struct fid_ep *ep = p.a->ep;
		void *buf = p.a->buf, *descs[] = { p.a->desc, p.a->desc };

		for (size_t j = 0; j < COUNT(lens); j++) {
			struct iovec iov[] = { { buf, lens[j] }, { buf, 9 } };

			CHECK_EQ(fi_send(ep, buf, lens[j], *descs, p.a->peer, NULL), -FI_EMSGSIZE);
			CHECK_EQ(fi_senddata(ep, buf, lens[j], *descs, 1, p.a->peer, NULL), -FI_EMSGSIZE);
			CHECK_EQ(fi_inject(ep, buf, lens[j], p.a->peer), -FI_EMSGSIZE);
			CHECK_EQ(send_with(p.a, 0, lens[j], NULL, 0), -FI_EMSGSIZE);
			CHECK_EQ(fi_sendv(ep, iov, descs, p.a->info->tx_attr->iov_limit > 1 ? 2 : 1, p.a->peer, NULL),
				 -FI_EMSGSIZE);
			for (uint64_t op = FI_READ; op <= FI_WRITE && connected; op *= 2)
				CHECK_EQ(rma_with(p.a, p.b, (struct rma){ op, .len = lens[j] }), -FI_EMSGSIZE);
		}
		CHECK_EQ(fi_inject(ep, buf, inject + 1, p.a->peer), -FI_EMSGSIZE);
		CHECK_EQ(fi_injectdata(ep, buf, inject + 1, 1, p.a->peer), -FI_EMSGSIZE);
		CHECK_EQ(send_with(p.a, 0, inject + 1, NULL, FI_INJECT), -FI_EMSGSIZE);
		if (connected)
			CHECK_EQ(fi_inject_write(ep, buf, inject + 1, 0, 0, 0), -FI_EMSGSIZE);
		transfer(p.a, p.b, most < BUF_SIZE ? most : BUF_SIZE);
	}
}

TEST(fault_small_cq_loses_nothing)
{
	for (size_t i = 0; i < 2 * EP_TYPES; i++) {
		struct pair p = pair_of(type_of_row(i), OPTS(.cq_size = 8, .srx = shared_if(i / 2), .one_cq = i / 2));

		for (int j = 0; j < 200; j++) {
			((uint64_t *)p.a->buf)[j] = j;
			post_recv(p.b, 8 * j, 8, CTX(j));
			POST(send_with(p.a, 8 * j, 8, CTX(j), 0));
		}
		EVENTUALLY(((volatile uint64_t *)p.b->buf)[199] || on_sim());
		for (int j = 0; j < 200; j++) {
			expect_completion(p.a->txcq, CTX(j));
			expect_completion(p.b->rxcq, CTX(j));
		}
		CHECK_MEM(p.b->buf, p.a->buf, 8 * 200);
	}
}

/* Together these endpoints can complete more than one CQ of this device holds. */
TEST(fault_cq_beyond_the_devices_limit_loses_nothing, .profile = "small-cq")
{
	struct side *server = open_server(OPTS(.cq_size = 8, .one_cq = true));
	struct side *client = open_client(name_of(&server->pep->fid), OPTS(.cq_size = 1 << 18));
	int next[12] = { 0 };

	for (size_t i = 0; i < COUNT(next); i++) {
		struct link link = connect_sides(client, server, NULL);

		client->ep = link.client;
		server->ep = link.server;
		for (int j = 0; j < 300; j++) {
			post_recv(server, 0, 8, CTX(1000 * i + j));
			POST(fi_inject(client->ep, "payload", 8, 0));
		}
	}
	for (size_t i = 0; i < 300 * COUNT(next); i++) {
		int number = (char *)next_completion(server->rxcq).op_context - (char *)CTX(0);

		CHECK_EQ(number % 1000, next[number / 1000]++);
	}
	expect_no_completion(server->rxcq);
}

TEST(fault_missing_descriptor_is_refused_at_once)
{
	FOR_EACH_TYPE(type) {
		bool connected = type == FI_EP_MSG;
		struct pair p = pair_of(type, OPTS(.caps = connected ? FI_RMA : 0));
		size_t len = connected ? BUF_SIZE : p.a->info->ep_attr->max_msg_size;
		struct iovec iov = { p.a->buf, len };
		void *desc = p.a->desc;

		p.a->desc = NULL;
		CHECK_EQ(fi_send(p.a->ep, p.a->buf, len, NULL, p.a->peer, NULL), -FI_EINVAL);
		CHECK_LOG("regist");
		if (device_has(DEV_IMMEDIATE_DATA))
			CHECK_EQ(fi_senddata(p.a->ep, p.a->buf, len, NULL, 1, p.a->peer, NULL), -FI_EINVAL);
		CHECK_EQ(fi_sendv(p.a->ep, &iov, NULL, 1, p.a->peer, NULL), -FI_EINVAL);
		CHECK_EQ(send_with(p.a, 0, len, NULL, 0), -FI_EINVAL);
		CHECK_EQ(fi_recv(p.a->ep, p.a->buf, len, NULL, FI_ADDR_UNSPEC, NULL), -FI_EINVAL);
		CHECK_EQ(fi_recvv(p.a->ep, &iov, NULL, 1, FI_ADDR_UNSPEC, NULL), -FI_EINVAL);
		CHECK_EQ(recv_with(p.a, 0, len, NULL, 0), -FI_EINVAL);
		if (connected) {
			CHECK_EQ(rma_with(p.a, p.b, (struct rma){ FI_WRITE, .len = len }), -FI_EINVAL);
			CHECK_EQ(rma_with(p.a, p.b, (struct rma){ FI_READ, .len = 8 }), -FI_EINVAL);
		}
		p.a->desc = desc;
		transfer(p.a, p.b, len);
		transfer(p.b, p.a, len);
	}
}
