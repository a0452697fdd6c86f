/* Connection management: listening, connecting, refusing, naming and shutting down. */
#include "core/common.h"

#define CM_DATA_SIZE 55

/* A listener and a client whose endpoint is enabled but not yet connecting. */
static struct pair ready_pair(const struct opts *opts)
{
	struct pair p = { .b = open_server(opts) };

	p.a = open_client(name_of(&p.b->pep->fid), opts);
	enabled_ep(p.a, p.a->info, CTX(1));
	return p;
}

static struct event request(struct pair p, struct fid_ep *ep, const void *data, size_t len)
{
	OK(fi_connect(ep, p.a->info->dest_addr, data, len));
	return expect_event_driving(p.b->eq, FI_CONNREQ, &p.b->pep->fid, p.a->eq);
}

/* Returns the client's FI_CONNECTED. */
static struct event grant(struct pair p, struct fid_ep *client, struct event asked,
			  const void *data, size_t len)
{
	struct fid_ep *ep = enabled_ep(p.b, asked.info, NULL);

	OK(fi_accept(ep, data, len));
	struct event connected = expect_event_driving(p.a->eq, FI_CONNECTED, &client->fid, p.b->eq);

	CHECK_EQ(expect_event(p.b->eq, FI_CONNECTED, &ep->fid).data_len, 0);
	return connected;
}

TEST(cm_names_mirror_each_other)
{
	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		struct pair p = ready_pair(OPTS(.ipv6 = ipv6));
		struct name listener = name_of(&p.b->pep->fid);
		struct event asked = request(p, p.a->ep, NULL, 0);

		CHECK_STR(ip_of(listener.bytes), ipv6 ? test_addr6() : test_addr());
		CHECK_NE(port_of(listener.bytes), 0);
		grant(p, p.a->ep, asked, NULL, 0);

		struct name client = name_of(&p.a->ep->fid);

		check_same_name(peer_name(p.a->ep), listener);
		check_same_name(name_of(&p.b->ep->fid), listener);
		check_same_name(peer_name(p.b->ep), client);
		CHECK_EQ(asked.info->dest_addrlen, client.len);
		CHECK_MEM(asked.info->dest_addr, client.bytes, client.len);
		transfer(p.a, p.b, 100);
	}
}

TEST(cm_request_info_can_open_a_domain)
{
	struct pair p = ready_pair(OPTS(.caps = FI_RMA));
	struct event asked = request(p, p.a->ep, NULL, 0);

	CHECK_EQ(asked.info->handle->fclass, FI_CLASS_CONNREQ);
	CHECK_EQ(asked.info->caps, p.b->info->caps);
	CHECK_STR(asked.info->fabric_attr->prov_name, provider_name());
	CHECK_EQ(asked.info->fabric_attr->api_version, API_VERSION);

	/* A fabric, domain and EQ other than the listener's. */
	p.b = open_side_on(asked.info, DEFAULTS);
	grant(p, p.a->ep, asked, NULL, 0);
	transfer(p.a, p.b, 100);
}

TEST(cm_wildcard_listener_takes_connections)
{
	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		const struct opts *opts = OPTS(.ipv6 = ipv6);
		const char *any = ipv6 ? "::" : "0.0.0.0";
		struct side *server =
			open_side_on(get_info(hints_for(FI_EP_MSG, opts), any, "0", FI_SOURCE), opts);

		listen_on(server);
		struct name bound = name_of(&server->pep->fid);
		struct side *client = open_client(
			socket_name(ipv6 ? test_addr6() : test_addr(), port_of(bound.bytes)), opts);

		CHECK_STR(ip_of(bound.bytes), any);
		connect_sides(client, server, NULL);
		transfer(client, server, 100);
	}
}

TEST(cm_connects_by_node_and_service, .tags = BASIC)
{
	const char *service = text("%d", free_port());
	struct side *server = open_server(OPTS(.service = service));
	struct side *client = open_side_on(
		get_info(hints_for(FI_EP_MSG, DEFAULTS), test_addr(), service, 0), DEFAULTS);

	connect_sides(client, server, NULL);
	transfer(server, client, 100);
}

TEST(cm_second_port_carries_connections, .profile = "two-ports")
{
	struct side *server = open_side_on(
		get_info(hints_for(FI_EP_MSG, DEFAULTS), SIMNIC_PORT2_ADDR, NULL, FI_SOURCE), DEFAULTS);

	simnic()->set_port(1, false);
	listen_on(server);
	struct side *client = open_client(name_of(&server->pep->fid), DEFAULTS);

	connect_sides(client, server, NULL);
	transfer(client, server, 100);
}

static size_t cm_data_size(struct fid *fid)
{
	size_t size, len = sizeof(size);

	OK(fi_getopt(fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &size, &len));
	return size;
}

TEST(cm_data_has_its_exact_length_up_to_the_limit)
{
	static const size_t lengths[] = { 0, 1, 24, CM_DATA_SIZE, CM_DATA_SIZE + 1, 256 };
	struct pair p = ready_pair(DEFAULTS);
	uint8_t data[256];

	CHECK_EQ(cm_data_size(&p.b->pep->fid), CM_DATA_SIZE);
	CHECK_EQ(cm_data_size(&p.a->ep->fid), CM_DATA_SIZE);
	for (size_t i = 0; i < COUNT(lengths); i++) {
		/* fi_cm(3): what does not fit is cut off silently. */
		size_t len = lengths[i], kept = len < CM_DATA_SIZE ? len : CM_DATA_SIZE;
		struct fid_ep *ep = enabled_ep(p.a, p.a->info, NULL);

		note("%zu bytes", len);
		fill(data, len, 1);
		struct event event = request(p, ep, data, len);

		CHECK_EQ(event.data_len, kept);
		CHECK_FILLED(event.data, kept, 1);
		fill(data, len, 2);
		event = grant(p, ep, event, data, len);
		CHECK_EQ(event.data_len, kept);
		CHECK_FILLED(event.data, kept, 2);

		ep = enabled_ep(p.a, p.a->info, NULL);
		OK(fi_reject(p.b->pep, request(p, ep, NULL, 0).info->handle, data, len));
		struct fi_eq_err_entry error = expect_eq_error(p.a->eq, &ep->fid, NULL);

		CHECK_EQ(error.err, FI_ECONNREFUSED);
		CHECK_EQ(error.err_data_size, kept);
		CHECK_FILLED(error.err_data, kept, 2);
	}
}

TEST(cm_data_is_cut_to_the_readers_buffer)
{
	struct pair p = ready_pair(DEFAULTS);
	struct fi_eq_cm_entry *entry = zeroed(sizeof(*entry) + 5);
	char reason[8] = "xxxxxxx";
	struct fi_eq_err_entry error = { .err_data = reason, .err_data_size = 4 };
	uint32_t type;
	ssize_t len;

	OK(fi_connect(p.a->ep, p.a->info->dest_addr, "greetings", 9));
	EVENTUALLY((CHECK(!poll_event(p.a->eq, &(struct event){ 0 })),
		    len = fi_eq_read(p.b->eq, &type, entry, sizeof(*entry) + 4, 0)) != -FI_EAGAIN);
	CHECK_EQ(len, sizeof(*entry) + 4);
	CHECK_STR((char *)entry->data, "gree");

	OK(fi_reject(p.b->pep, own_info(entry->info)->handle, "too busy", 8));
	await_eq_error(p.a->eq, NULL);
	CHECK_EQ(fi_eq_readerr(p.a->eq, &error, 0), sizeof(error));
	CHECK_EQ(error.err_data, reason);
	CHECK_EQ(error.err_data_size, 4);
	CHECK_STR(reason, "too xxx");
	expect_no_event(p.a->eq);
}

TEST(cm_connect_and_accept_enable_the_endpoint)
{
	struct pair p = { .b = open_server(DEFAULTS) };

	p.a = open_client(name_of(&p.b->pep->fid), DEFAULTS);
	bound_ep(p.a, p.a->info, NULL);
	OK(fi_accept(bound_ep(p.b, request(p, p.a->ep, NULL, 0).info, NULL), NULL, 0));
	expect_event_driving(p.a->eq, FI_CONNECTED, &p.a->ep->fid, p.b->eq);
	expect_event(p.b->eq, FI_CONNECTED, &p.b->ep->fid);
	transfer(p.a, p.b, 100);
}

TEST(cm_receives_may_be_posted_before_the_connection)
{
	struct pair p = ready_pair(DEFAULTS);

	post_recv(p.a, 100, 8, CTX(1));
	CHECK_EQ(fi_send(p.a->ep, p.a->buf, 8, p.a->desc, 0, NULL), -FI_EOPBADSTATE);
	enabled_ep(p.b, request(p, p.a->ep, NULL, 0).info, NULL);
	post_recv(p.a, 200, 8, CTX(2));
	post_recv(p.b, 100, 8, CTX(3));
	OK(fi_accept(p.b->ep, NULL, 0));
	expect_event_driving(p.a->eq, FI_CONNECTED, &p.a->ep->fid, p.b->eq);
	expect_event(p.b->eq, FI_CONNECTED, &p.b->ep->fid);

	send_byte(p.b, p.b->ep, 0, 11);
	send_byte(p.b, p.b->ep, 0, 22);
	send_byte(p.a, p.a->ep, 0, 33);
	expect_completion(p.a->rxcq, CTX(1));
	expect_completion(p.a->rxcq, CTX(2));
	expect_completion(p.b->rxcq, CTX(3));
	CHECK(p.a->buf[100] == 11 && p.a->buf[200] == 22 && p.b->buf[100] == 33);
}

TEST(cm_connect_to_a_closed_port_is_an_eq_error)
{
	struct pair p = ready_pair(DEFAULTS);

	CLOSE(p.b->pep);
	post_recv(p.a, 0, 8, CTX(2));
	OK(fi_connect(p.a->ep, p.a->info->dest_addr, NULL, 0));
	struct fi_eq_err_entry error = expect_eq_error(p.a->eq, &p.a->ep->fid, NULL);

	CHECK_EQ(error.err, FI_ECONNREFUSED);
	CHECK_EQ(error.context, CTX(1));
	CHECK_EQ(error.err_data_size, 0);
	expect_no_event(p.a->eq);
	expect_cq_error(p.a->rxcq, CTX(2), FI_ECANCELED);
	REFUSED(fi_send(p.a->ep, p.a->buf, 8, p.a->desc, 0, NULL));
}

static void expect_unreachable(const char *host)
{
	struct side *side = open_side(FI_EP_MSG, OPTS(.ipv6 = strchr(host, ':')));
	struct fid_ep *ep = enabled_ep(side, side->info, NULL);

	OK(fi_connect(ep, socket_name(host, 4711).bytes, NULL, 0));
	CHECK_GE(expect_eq_error(side->eq, &ep->fid, NULL).err, 1);
	expect_no_event(side->eq);
}

/* Linux takes an IPv4 address with no route to be on the link, and a lone guest's has no ARP to refute that. */
TEST(cm_connect_to_an_unreachable_host_is_an_eq_error)
{
	expect_unreachable(on_sim() || !getenv("RUSTVERBS_GUEST") ? unreachable_addr() : "2001:db8:1::99");
}

TEST(cm_connect_to_a_silent_neighbour_is_an_eq_error, .tags = PAIR)
{
	expect_unreachable("192.0.2.99");
}

TEST(cm_closing_an_unaccepted_endpoint_refuses_the_client)
{
	struct pair p = ready_pair(DEFAULTS);

	CLOSE(enabled_ep(p.b, request(p, p.a->ep, NULL, 0).info, NULL));
	CHECK_EQ(expect_eq_error(p.a->eq, &p.a->ep->fid, NULL).err, FI_ECONNREFUSED);
}

TEST(cm_connection_outlives_its_listener)
{
	struct pair p = msg_pair(DEFAULTS);

	CLOSE(p.b->pep);
	transfer(p.a, p.b, 100);
	expect_no_event(p.b->eq);
}

TEST(cm_shutdown_cancels_here_and_tells_the_peer)
{
	for (int server_first = 0; server_first < 2; server_first++) {
		struct pair p = msg_pair(DEFAULTS);
		struct side *leaver = server_first ? p.b : p.a, *left = server_first ? p.a : p.b;
		struct fi_cq_data_entry entry;

		post_recv(leaver, 0, 8, CTX(1));
		post_recv(leaver, 0, 8, CTX(2));
		post_recv(left, 0, 8, CTX(3));
		send_byte(left, left->ep, 0, 1);
		REFUSED(fi_shutdown(leaver->ep, FI_PEEK));
		OK(fi_shutdown(leaver->ep, 0));

		/* fi_cm(3): both entries are written before the call returns. */
		CHECK_EQ(fi_cq_read(leaver->rxcq, &entry, 1), 1);
		CHECK_EQ(fi_cq_read(leaver->rxcq, &entry, 1), -FI_EAVAIL);
		expect_cq_error(leaver->rxcq, CTX(2), FI_ECANCELED);
		REFUSED(fi_send(leaver->ep, leaver->buf, 8, leaver->desc, 0, NULL));

		expect_event(left->eq, FI_SHUTDOWN, &left->ep->fid);
		expect_cq_error(left->rxcq, CTX(3), FI_ECANCELED);
		OK(fi_shutdown(left->ep, 0));
		expect_no_event(left->eq);
	}
}

TEST(cm_close_tells_the_peer_and_purges_own_events)
{
	struct pair p = msg_pair(DEFAULTS);
	struct fi_eq_cm_entry entry;
	uint32_t type;

	CLOSE(p.a->ep);
	CHECK_EQ(fi_eq_sread(p.b->eq, &type, &entry, sizeof(entry), -1, FI_PEEK), sizeof(entry));
	CHECK_EQ(type, FI_SHUTDOWN);
	CHECK_EQ(entry.fid, &p.b->ep->fid);
	CLOSE(p.b->ep);
	expect_no_event(p.a->eq);
	expect_no_event(p.b->eq);
}

TEST(cm_short_name_buffers_get_the_size)
{
	struct pair p = msg_pair(DEFAULTS);
	struct fid *fids[] = { &p.b->pep->fid, &p.a->ep->fid, &open_dgram(DEFAULTS)->ep->fid };
	struct name part = { .len = 3 };

	CHECK_EQ(fi_getpeer(p.a->ep, part.bytes, &part.len), -FI_ETOOSMALL);
	CHECK_EQ(part.len, sizeof(struct sockaddr_in));
	for (size_t i = 0; i < COUNT(fids); i++) {
		struct name whole = name_of(fids[i]);

		part = (struct name){ .bytes[12] = 0x5a, .len = 12 };
		CHECK_EQ(fi_getname(fids[i], part.bytes, &part.len), -FI_ETOOSMALL);
		CHECK_EQ(part.len, whole.len);
		CHECK_MEM(part.bytes, whole.bytes, 12);
		CHECK_EQ(part.bytes[12], 0x5a);
		part.len = 0;
		CHECK_EQ(fi_getname(fids[i], NULL, &part.len), -FI_ETOOSMALL);
		CHECK_EQ(part.len, whole.len);
		REFUSED(fi_getname(fids[i], part.bytes, NULL));
	}
}

TEST(cm_setname_moves_both_kinds_of_endpoint)
{
	struct name listener = socket_name(test_addr(), free_port());
	struct name caller = socket_name(test_addr(), free_port());
	struct pair p = { open_client(listener, DEFAULTS), open_side(FI_EP_MSG, DEFAULTS) };

	OK(fi_passive_ep(p.b->fabric, p.b->info, &p.b->pep, NULL));
	OWN(p.b->pep);
	REFUSED(fi_setname(&p.b->pep->fid, listener.bytes, 3));
	REFUSED(fi_setname(&p.b->pep->fid, NULL, listener.len));
	OK(fi_setname(&p.b->pep->fid, listener.bytes, listener.len));
	check_same_name(name_of(&p.b->pep->fid), listener);
	CHECK_EQ(fi_listen(p.b->pep), -FI_ENOEQ);
	OK(fi_pep_bind(p.b->pep, &p.b->eq->fid, 0));
	OK(fi_control(&p.b->pep->fid, FI_BACKLOG, &(int){ 4 }));
	OK(fi_listen(p.b->pep));

	bound_ep(p.a, p.a->info, NULL);
	OK(fi_setname(&p.a->ep->fid, caller.bytes, caller.len));
	grant(p, p.a->ep, request(p, p.a->ep, NULL, 0), NULL, 0);
	check_same_name(peer_name(p.b->ep), caller);
	REFUSED(fi_setname(&p.a->ep->fid, listener.bytes, listener.len));
	transfer(p.a, p.b, 8);
}

TEST(cm_port_in_use_is_refused)
{
	struct side *first = open_server(DEFAULTS);
	struct name taken = name_of(&first->pep->fid);
	struct side *second = open_side(FI_EP_MSG, OPTS(.service = text("%d", port_of(taken.bytes))));
	int status = fi_passive_ep(second->fabric, second->info, &second->pep, NULL);

	/* The address may be bound by either call. */
	if (!status) {
		OWN(second->pep);
		OK(fi_pep_bind(second->pep, &second->eq->fid, 0));
		status = fi_listen(second->pep);
	}
	CHECK_EQ(status, -FI_EADDRINUSE);
	connect_sides(open_client(taken, DEFAULTS), first, NULL);
}

TEST(cm_calls_out_of_turn_are_refused)
{
	struct pair p = ready_pair(DEFAULTS);
	struct name peer = { .len = sizeof(peer.bytes) };

	REFUSED(fi_accept(p.a->ep, NULL, 0));
	REFUSED(fi_getpeer(p.a->ep, peer.bytes, &peer.len));
	REFUSED(fi_connect(p.a->ep, p.a->info->dest_addr, NULL, 8));
	REFUSED(fi_connect(p.a->ep, &(struct sockaddr_storage){ .ss_family = AF_UNIX }, NULL, 0));
	REFUSED(fi_reject(p.b->pep, NULL, NULL, 0));
	REFUSED(fi_reject(p.b->pep, &p.b->eq->fid, NULL, 0));

	struct event asked = request(p, p.a->ep, NULL, 0);

	REFUSED(fi_connect(p.a->ep, p.a->info->dest_addr, NULL, 0));
	grant(p, p.a->ep, asked, NULL, 0);
	REFUSED(fi_connect(p.a->ep, p.a->info->dest_addr, NULL, 0));
	REFUSED(fi_accept(p.b->ep, NULL, 0));
	transfer(p.a, p.b, 8);
}

TEST(cm_between_two_guests, .tags = PAIR)
{
	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		struct side *side = msg_with(other_guest, role == SERVER, OPTS(.ipv6 = ipv6));
		struct name own = name_of(&side->ep->fid), other;

		tell(other_guest, &own, sizeof(own));
		hear(other_guest, &other, sizeof(other));
		check_same_name(peer_name(side->ep), other);
		for (size_t len = 1; len <= BUF_SIZE / 2; len *= 8)
			exchange(side, other_guest, len);
		meet(other_guest);
		if (role == CLIENT)
			OK(fi_shutdown(side->ep, 0));
		else
			expect_event(side->eq, FI_SHUTDOWN, &side->ep->fid);
	}
}

TEST(cm_error_entry_can_be_used_again_as_it_is)
{
	static const size_t lens[] = { 4, 40, 0, CM_DATA_SIZE };
	struct pair p = ready_pair(DEFAULTS);
	struct fi_eq_err_entry entry = { 0 };

	for (size_t i = 0; i < COUNT(lens); i++) {
		struct event asked = request(p, enabled_ep(p.a, p.a->info, NULL), NULL, 0);

		fill(p.b->buf, lens[i], i);
		OK(fi_reject(p.b->pep, asked.info->handle, p.b->buf, lens[i]));
		await_eq_error(p.a->eq, p.b->eq);
		CHECK_EQ(fi_eq_readerr(p.a->eq, &entry, 0), sizeof(entry));
		CHECK_EQ(entry.err_data_size, lens[i]);
		CHECK_FILLED(entry.err_data, lens[i], i);
	}
}

TEST(cm_failed_setname_keeps_the_address)
{
	struct side *server = open_server(DEFAULTS);
	struct name taken = name_of(&server->pep->fid);
	struct fid_pep *pep;

	OK(fi_passive_ep(server->fabric, server->info, &pep, NULL));
	OWN(pep);
	struct name before = name_of(&pep->fid);

	CHECK_EQ(fi_setname(&pep->fid, taken.bytes, taken.len), -FI_EADDRINUSE);
	check_same_name(name_of(&pep->fid), before);
	OK(fi_setname(&pep->fid, before.bytes, before.len));
	check_same_name(name_of(&pep->fid), before);
}
