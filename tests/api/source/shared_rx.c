/* Many endpoints on one shared receive context and one CQ: whose entry is this? */
#include <rdma/fi_ext_rustverbs.h>

#include "traffic.h"

#define LINKS 12

struct hub {
	struct side *client, *server;
	struct link links[LINKS];
};

/* The endpoints of link i have the context CTX(i). */
static struct hub open_hub(struct opts opts, size_t links)
{
	opts.srx = true;
	struct hub hub = { .server = open_server(&opts) };

	hub.client = open_client(name_of(&hub.server->pep->fid), OPTS(.ipv6 = opts.ipv6));
	for (size_t i = 0; i < links; i++)
		hub.links[i] = connect_sides(hub.client, hub.server, CTX(i));
	return hub;
}

/* Sends the link's number, into the byte of the server's buffer that slot names. */
static void deliver(struct hub *hub, size_t link, size_t slot)
{
	post_recv(hub->server, slot, 1, CTX(slot));
	send_byte(hub->client, hub->links[link].client, 0, link);
}

static struct fid_ep *expect_endpoint(struct fid_cq *cq, void *context)
{
	struct fi_cq_data_entry entry;
	struct fid_ep *ep = CTX(0);
	ssize_t result;

	EVENTUALLY((result = fi_cq_readfromconn(cq, &entry, 1, &ep)) != -FI_EAGAIN);
	CHECK_EQ(result, 1);
	CHECK_EQ(entry.op_context, context);
	return ep;
}

static struct fid_ep *expect_failed_endpoint(struct fid_cq *cq, void *context, int err)
{
	struct fi_cq_err_entry error = { 0 };
	struct fid_ep *ep = CTX(0);

	await_cq_error(cq);
	CHECK_EQ(fi_cq_readfromconn(cq, &(struct fi_cq_data_entry){ 0 }, 1, &ep), -FI_EAVAIL);
	CHECK_EQ(fi_cq_readerrfromconn(cq, &error, &ep, 0), 1);
	CHECK_EQ(error.err, err);
	CHECK_EQ(error.op_context, context);
	return ep;
}

TEST(srx_batches_name_each_connection)
{
	for (int safe = 0; safe < 2; safe++) {
		struct hub hub = open_hub(
			(struct opts){ .threading = safe ? FI_THREAD_SAFE : FI_THREAD_DOMAIN }, LINKS);
		struct fi_cq_data_entry entries[7];
		struct fid_ep *eps[8] = { 0 };
		ssize_t got;

		for (size_t slot = 0; slot < 100; slot++)
			deliver(&hub, slot * 5 % LINKS, slot);
		for (size_t slot = 0; slot < 100;) {
			EVENTUALLY((got = fi_cq_readfromconn(hub.server->rxcq, entries, 7, eps)) != -FI_EAGAIN);
			CHECK_GE(got, 1);
			for (ssize_t i = 0; i < got; i++, slot++) {
				size_t link = hub.server->buf[slot];

				CHECK_EQ(link, slot * 5 % LINKS);
				CHECK_EQ(entries[i].op_context, CTX(slot));
				CHECK_EQ(entries[i].flags, FI_MSG | FI_RECV);
				CHECK_EQ(eps[i], hub.links[link].server);
				CHECK_EQ(eps[i]->fid.context, CTX(link));
			}
			CHECK(!eps[7]);
		}
	}
}

TEST(srx_ops_table_behaves_as_the_plain_reads)
{
	struct hub hub = open_hub((struct opts){ .wait = FI_WAIT_UNSPEC }, 2);
	struct fid_cq *cq = hub.server->rxcq;
	struct fi_rustverbs_ops_cq *ops;
	struct fi_cq_data_entry entry;
	struct fid_ep *ep;

	CHECK_STR(FI_RUSTVERBS_CQ_OPS_1, "rustverbs_cq_ops_1");
	OK(fi_open_ops(&cq->fid, FI_RUSTVERBS_CQ_OPS_1, 0, (void **)&ops, NULL));
	CHECK_EQ(ops->size, sizeof(*ops));
	CHECK_EQ(ops->readfromconn(cq, &entry, 1, &ep), -FI_EAGAIN);
	CHECK_EQ(ops->sreadfromconn(cq, &entry, 1, &ep, NULL, 10), -FI_EAGAIN);
	CHECK_EQ(ops->readerrfromconn(cq, &(struct fi_cq_err_entry){ 0 }, &ep, 0), -FI_EAGAIN);

	deliver(&hub, 1, 0);
	deliver(&hub, 0, 1);
	CHECK_EQ(ops->sreadfromconn(cq, &entry, 1, &ep, NULL, -1), 1);
	CHECK_EQ(ep, hub.links[1].server);
	CHECK_EQ(fi_cq_sreadfromconn(cq, &entry, 1, &ep, NULL, -1), 1);
	CHECK_EQ(ep, hub.links[0].server);
}

static void check_no_extension(struct fid_cq *cq)
{
	struct fi_cq_data_entry entry;
	struct fid_ep *ep;

	CHECK_EQ(fi_cq_readfromconn(cq, &entry, 1, &ep), -FI_ENOSYS);
	CHECK_EQ(fi_cq_sreadfromconn(cq, &entry, 1, &ep, NULL, 0), -FI_ENOSYS);
	CHECK_EQ(fi_cq_readerrfromconn(cq, &(struct fi_cq_err_entry){ 0 }, &ep, 0), -FI_ENOSYS);
}

TEST(srx_extension_is_absent_on_another_provider, .env = { "FI_PROVIDER=rustverbs,verbs" })
{
	check_no_extension(open_side(FI_EP_MSG, OPTS(.provider = "verbs"))->rxcq);
}

TEST(srx_extension_is_absent_under_a_hook, .env = { "FI_HOOK=noop" })
{
	check_no_extension(open_side(FI_EP_MSG, DEFAULTS)->rxcq);
}

TEST(srx_data_may_arrive_before_connected_is_read)
{
	struct hub hub = open_hub((struct opts){ 0 }, 0);
	struct side *client = hub.client, *server = hub.server;
	struct fid_ep *caller = start_connect(client, NULL);
	struct event asked = expect_event_driving(server->eq, FI_CONNREQ, &server->pep->fid, client->eq);
	struct fid_ep *accepted = enabled_ep(server, asked.info, CTX(7));

	post_recv(server, 0, 1, CTX(1));
	OK(fi_accept(accepted, NULL, 0));
	expect_event(client->eq, FI_CONNECTED, &caller->fid);
	send_byte(client, caller, 0, 9);
	CHECK_EQ(expect_endpoint(server->rxcq, CTX(1)), accepted);
	CHECK_EQ(server->buf[0], 9);
	expect_event(server->eq, FI_CONNECTED, &accepted->fid);
}

static void close_and_replace(struct hub *hub)
{
	struct fid_cq *cq = hub->server->rxcq;

	deliver(hub, 0, 0);
	deliver(hub, 1, 1);
	deliver(hub, 0, 2);
	CLOSE(hub->links[0].server);
	expect_event(hub->client->eq, FI_SHUTDOWN, &hub->links[0].client->fid);

	/* The server's side opens first, to be the one that inherits the QP number. */
	struct fid_ep *caller = enabled_ep(hub->client, hub->client->info, NULL);

	if (on_sim())
		simnic()->reuse_qp_numbers(true);
	OK(fi_connect(caller, hub->client->info->dest_addr, NULL, 0));
	struct event asked = expect_event_driving(hub->server->eq, FI_CONNREQ,
						  &hub->server->pep->fid, hub->client->eq);

	hub->links[0] = (struct link){ caller, enabled_ep(hub->server, asked.info, NULL) };
	OK(fi_accept(hub->links[0].server, NULL, 0));
	expect_event(hub->client->eq, FI_CONNECTED, &caller->fid);
	expect_event(hub->server->eq, FI_CONNECTED, &hub->links[0].server->fid);
	deliver(hub, 0, 3);

	/* No buffer of the shared context is lost with the endpoint. */
	CHECK_EQ(expect_endpoint(cq, CTX(0)), NULL);
	CHECK_EQ(expect_endpoint(cq, CTX(1)), hub->links[1].server);
	CHECK_EQ(expect_endpoint(cq, CTX(2)), NULL);
	CHECK_EQ(expect_endpoint(cq, CTX(3)), hub->links[0].server);
	if (on_sim())
		simnic()->reuse_qp_numbers(false);
}

TEST(srx_entries_of_a_closed_endpoint_name_neither_it_nor_its_successor)
{
	struct hub hub = open_hub((struct opts){ 0 }, 2);

	for (int round = 0; round < 3; round++)
		close_and_replace(&hub);
}

TEST(srx_posted_buffers_outlive_a_connection)
{
	struct hub hub = open_hub((struct opts){ 0 }, 2);

	post_recv(hub.server, 0, 1, CTX(0));
	OK(fi_shutdown(hub.links[0].server, 0));
	CLOSE(hub.links[0].server);
	expect_no_completion(hub.server->rxcq);
	send_byte(hub.client, hub.links[1].client, 0, 1);
	CHECK_EQ(expect_endpoint(hub.server->rxcq, CTX(0)), hub.links[1].server);
}

TEST(srx_error_names_its_connection_and_spares_the_rest)
{
	struct hub hub = open_hub((struct opts){ 0 }, 2);

	post_recv(hub.server, 0, 4, CTX(0));
	OK(fi_send(hub.links[1].client, hub.client->buf, 32, hub.client->desc, 0, CTX(9)));
	CHECK_EQ(expect_failed_endpoint(hub.server->rxcq, CTX(0), FI_ETRUNC), hub.links[1].server);
	if (device_has(DEV_ACKNOWLEDGEMENTS))
		CHECK_EQ(next_cq_error(hub.client->txcq).op_context, CTX(9));
	else
		expect_completion(hub.client->txcq, CTX(9));
	deliver(&hub, 0, 1);
	CHECK_EQ(expect_endpoint(hub.server->rxcq, CTX(1)), hub.links[0].server);
}

TEST(srx_extension_names_transmits_and_private_receives)
{
	struct pair p = msg_pair(OPTS(.one_cq = true, .caps = FI_RMA));
	struct link second = connect_sides(p.a, p.b, NULL);

	OK(fi_recv(second.server, p.b->buf, 8, p.b->desc, 0, CTX(1)));
	OK(fi_send(second.client, p.a->buf, 8, p.a->desc, 0, CTX(2)));
	CHECK_EQ(expect_endpoint(p.a->txcq, CTX(2)), second.client);
	CHECK_EQ(expect_endpoint(p.b->rxcq, CTX(1)), second.server);
	OK(fi_read(p.a->ep, p.a->buf, 8, p.a->desc, 0, remote(p.b, 0), fi_mr_key(p.b->mr), CTX(3)));
	CHECK_EQ(expect_endpoint(p.a->txcq, CTX(3)), p.a->ep);

	post_recv(p.a, 0, 8, CTX(4));
	post_recv(p.a, 0, 8, CTX(5));
	OK(fi_shutdown(p.a->ep, 0));
	CHECK_EQ(expect_failed_endpoint(p.a->rxcq, CTX(4), FI_ECANCELED), p.a->ep);
	CLOSE(p.a->ep);
	CHECK_EQ(expect_failed_endpoint(p.a->rxcq, CTX(5), FI_ECANCELED), NULL);
}

TEST(srx_serves_datagram_endpoints)
{
	struct side *server = open_dgram(OPTS(.srx = true)), *client = open_dgram(DEFAULTS);
	struct fid_ep *eps[] = { server->ep, enabled_ep(server, server->info, NULL) };
	fi_addr_t addrs[] = { insert(client, name_of(&eps[0]->fid)),
			      insert(client, name_of(&eps[1]->fid)) };

	for (size_t slot = 0; slot < 6; slot++) {
		post_recv(server, slot, 1, CTX(slot));
		send_byte(client, client->ep, addrs[slot % 2], slot);
	}
	for (size_t slot = 0; slot < 6; slot++) {
		CHECK_EQ(expect_endpoint(server->rxcq, CTX(slot)), eps[slot % 2]);
		CHECK_EQ(server->buf[slot], slot);
	}
	post_recv(server, 0, 1, CTX(6));
	OK(fi_inject(client->ep, "too long", 8, addrs[1]));
	CHECK_EQ(expect_failed_endpoint(server->rxcq, CTX(6), FI_ETRUNC), eps[1]);
}

TEST(srx_keeps_its_domains_prefix_though_its_attributes_name_no_mode, .needs = DEV_SHARED_RECEIVES)
{
	struct pair p = dgram_pair(OPTS(.mode = FI_MSG_PREFIX));

	OK(fi_srx_context(p.b->domain, &(struct fi_rx_attr){ .size = 4 }, &p.b->srx, NULL));
	OWN(p.b->srx);
	replace_endpoints(p);
	transfer(p.a, p.b, 100);
}

TEST(srx_entries_go_to_each_endpoints_own_cq)
{
	struct hub hub = open_hub((struct opts){ 0 }, 1);
	struct fid_cq *first = hub.server->rxcq;

	hub.server->rxcq = open_cq(hub.server, (struct fi_cq_attr){ .format = FI_CQ_FORMAT_DATA });
	hub.links[1] = connect_sides(hub.client, hub.server, NULL);
	deliver(&hub, 0, 0);
	deliver(&hub, 1, 1);
	CHECK_EQ(expect_endpoint(hub.server->rxcq, CTX(1)), hub.links[1].server);
	/* The second buffer is free again while the first is still taken. */
	deliver(&hub, 1, 2);
	CHECK_EQ(expect_endpoint(hub.server->rxcq, CTX(2)), hub.links[1].server);
	CHECK_EQ(expect_endpoint(first, CTX(0)), hub.links[0].server);
}

TEST(srx_holds_its_size_and_takes_only_receives)
{
	struct hub hub = open_hub((struct opts){ .rx_size = 16 }, 1);
	struct side *server = hub.server;
	size_t posted = 0;
	ssize_t status;

	CHECK_EQ(server->srx->fid.fclass, FI_CLASS_SRX_CTX);
	REFUSED(fi_send(server->srx, server->buf, 8, server->desc, 0, NULL));
	while (!(status = fi_recv(server->srx, server->buf, 1, server->desc, 0, CTX(posted))))
		CHECK_LE(++posted, 1 << 16);
	CHECK_EQ(status, -FI_EAGAIN);
	CHECK_GE(posted, server->info->rx_attr->size);

	send_byte(hub.client, hub.links[0].client, 0, 1);
	expect_completion(server->rxcq, CTX(0));
	post_recv(server, 0, 1, NULL);
}

TEST(srx_readfrom_names_connections_in_the_av_at_the_time_of_the_read)
{
	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		struct hub hub = open_hub((struct opts){ .caps = FI_SOURCE, .av = true, .ipv6 = ipv6 }, 3);
		struct side *server = hub.server;
		fi_addr_t first = insert(server, peer_name(hub.links[0].server));

		for (size_t slot = 0; slot < 6; slot++)
			deliver(&hub, slot % 3, slot);
		CHECK_EQ(expect_source(server->rxcq, CTX(0)), first);
		CHECK_EQ(expect_source(server->rxcq, CTX(1)), FI_ADDR_NOTAVAIL);

		fi_addr_t third = insert(server, peer_name(hub.links[2].server));

		CHECK_EQ(expect_source(server->rxcq, CTX(2)), third);
		OK(fi_av_remove(server->av, &first, 1, 0));
		fi_addr_t second = insert(server, peer_name(hub.links[1].server));

		CHECK_EQ(expect_source(server->rxcq, CTX(3)), FI_ADDR_NOTAVAIL);
		CHECK_EQ(expect_source(server->rxcq, CTX(4)), second);
		CHECK_EQ(expect_source(server->rxcq, CTX(5)), third);
	}
}

TEST(srx_readfrom_works_on_the_connecting_side_without_sharing)
{
	struct pair p = msg_pair_of(OPTS(.caps = FI_SOURCE, .av = true), DEFAULTS);
	fi_addr_t server = insert(p.a, peer_name(p.a->ep));

	post_recv(p.a, 100, 1, CTX(1));
	post_recv(p.b, 100, 1, CTX(2));
	send_byte(p.b, p.b->ep, 0, 1);
	send_byte(p.a, p.a->ep, server, 2);
	CHECK_EQ(expect_source(p.a->rxcq, CTX(1)), server);
	CHECK_EQ(expect_source(p.b->rxcq, CTX(2)), FI_ADDR_NOTAVAIL);
}
