/* Datagram endpoints reached by node and service, within a process and across several. */
#include "core/common.h"

#define HOST "127.0.0.1"

static struct fi_info *info_for(const char *service)
{
	return get_info(hints_for(FI_EP_DGRAM, DEFAULTS), NULL, service, FI_SOURCE);
}

static int resolve_status(const char *service)
{
	return getinfo_status(hints_for(FI_EP_DGRAM, DEFAULTS), HOST, service, 0);
}

static struct name resolve(const char *node, const char *service)
{
	struct fi_info *info = get_info(hints_for(FI_EP_DGRAM, DEFAULTS), node, service, 0);
	struct name name = { .len = info->dest_addrlen };

	CHECK(info->dest_addr && info->src_addr);
	memcpy(name.bytes, info->dest_addr, name.len);
	return name;
}

/* The claim may be made when the endpoint opens or when it is enabled. */
static int claim_status(struct side *side, const char *service)
{
	struct fid_ep *ep;
	int status = fi_endpoint(side->domain, info_for(service), &ep, NULL);

	if (status)
		return status;
	OK(fi_ep_bind(ep, &side->av->fid, 0));
	OK(fi_ep_bind(ep, &side->txcq->fid, FI_TRANSMIT | FI_RECV));
	status = fi_enable(ep);
	OK(fi_close(&ep->fid));
	return status;
}

TEST(service_each_endpoint_gets_only_its_own_traffic)
{
	struct side *server = open_side(FI_EP_DGRAM, DEFAULTS), *client = open_dgram(DEFAULTS);
	struct fid_ep *eps[] = { enabled_ep(server, info_for("7001"), NULL),
				 enabled_ep(server, info_for("7002"), NULL) };
	fi_addr_t addrs[2] = { insert(client, resolve(HOST, "7001")) };

	CHECK_EQ(fi_av_insertsvc(client->av, HOST, "7002", &addrs[1], 0, NULL), 1);
	for (size_t i = 0; i < 2; i++) {
		struct name name = name_of(&eps[i]->fid);

		CHECK_EQ(ud_of(&name)->service, 7001 + i);
		check_same_name(lookup(client->av, addrs[i]), name);
		OK(fi_recv(eps[i], server->buf + i, 1, server->desc, 0, CTX(i)));
	}
	for (size_t i = 2; i--;) {
		send_byte(client, client->ep, addrs[i], 50 + i);
		expect_completion(server->rxcq, CTX(i));
		CHECK_EQ(server->buf[i], 50 + i);
		expect_no_completion(server->rxcq);
	}
}

TEST(service_range_is_inserted_in_order)
{
	struct side *first = open_dgram(OPTS(.service = "7001"));
	struct side *second = open_dgram(OPTS(.service = "7002"));
	fi_addr_t addrs[3];

	CHECK_EQ(fi_av_insertsym(first->av, HOST, 1, "7001", 3, addrs, 0, NULL), 2);
	check_same_name(lookup(first->av, addrs[0]), name_of(&first->ep->fid));
	check_same_name(lookup(first->av, addrs[1]), name_of(&second->ep->fid));
	CHECK_EQ(addrs[2], FI_ADDR_NOTAVAIL);
}

TEST(service_in_use_is_refused_until_its_endpoint_closes)
{
	struct side *owner = open_dgram(OPTS(.service = "7001"));
	struct side *other = open_side(FI_EP_DGRAM, DEFAULTS);

	CHECK_EQ(claim_status(owner, "7001"), -FI_EADDRINUSE);
	CHECK_EQ(claim_status(other, "7001"), -FI_EADDRINUSE);
	check_same_name(resolve(HOST, "7001"), name_of(&owner->ep->fid));

	CLOSE(owner->ep);
	CHECK_EQ(resolve_status("7001"), -FI_ENODATA);
	struct fid_ep *heir = enabled_ep(other, info_for("7001"), NULL);

	check_same_name(resolve(HOST, "7001"), name_of(&heir->fid));
}

TEST(service_that_nobody_has_does_not_resolve)
{
	struct side *side = open_dgram(OPTS(.service = "7001"));
	fi_addr_t addr = 0;
	int status = 0;

	CHECK_EQ(resolve_status("7002"), -FI_ENODATA);
	CHECK_LE(fi_av_insertsvc(side->av, HOST, "7002", &addr, FI_SYNC_ERR, &status), 0);
	CHECK_EQ(addr, FI_ADDR_NOTAVAIL);
	CHECK_NE(status, 0);
	CHECK_EQ(getinfo_status(hints_for(FI_EP_DGRAM, DEFAULTS), NULL, "70000", FI_SOURCE),
		 -FI_ENODATA);
}

TEST(service_left_out_resolves_to_any)
{
	struct side *side = open_dgram(OPTS(.service = "7001"));

	check_same_name(resolve(HOST, NULL), name_of(&side->ep->fid));
}

TEST(service_listener_starts_only_when_a_service_is_asked_for)
{
	struct pair p = dgram_pair(DEFAULTS);

	transfer(p.a, p.b, 8);
	CHECK(!listens_on(name_server_port()));
	CHECK_EQ(resolve_status("7001"), -FI_ENODATA);
	enabled_ep(p.a, info_for("7001"), NULL);
	CHECK(listens_on(name_server_port()));
}

TEST(service_listener_can_be_turned_off, .env = { "FI_RUSTVERBS_DGRAM_USE_NAME_SERVER=0" })
{
	struct side *server = open_dgram(OPTS(.service = "7001")), *client = open_dgram(DEFAULTS);

	CHECK(!listens_on(name_server_port()));
	client->peer = insert(client, name_of(&server->ep->fid));
	transfer(client, server, 8);
}

/* Holds the service that its parent names, until told to go. */
static void hold_service(struct peer parent)
{
	char service[5];

	hear(parent, service, sizeof(service));
	struct name name = name_of(&open_dgram(OPTS(.service = service))->ep->fid);

	tell(parent, &name, sizeof(name));
	meet(parent);
}

static struct name let_claim(struct peer holder, const char service[5])
{
	struct name name;

	tell(holder, service, 5);
	hear(holder, &name, sizeof(name));
	return name;
}

static void end_holder(struct peer holder, bool killed)
{
	if (killed) {
		kill_peer(holder);
	} else {
		meet(holder);
		join(holder);
	}
}

static void outlive_the_listener(bool killed)
{
	struct peer serving = spawn(hold_service), second = spawn(hold_service),
		    third = spawn(hold_service);

	let_claim(serving, "7001");
	struct name names[] = { let_claim(second, "7002"), let_claim(third, "7003") };

	end_holder(serving, killed);
	EVENTUALLY(!resolve_status("7002") && !resolve_status("7003"));
	check_same_name(resolve(HOST, "7002"), names[0]);
	CHECK_EQ(resolve_status("7001"), -FI_ENODATA);

	end_holder(second, killed);
	EVENTUALLY(resolve_status("7002") && !resolve_status("7003"));
	check_same_name(resolve(HOST, "7003"), names[1]);
	end_holder(third, killed);
}

TEST(service_survives_the_exit_of_the_serving_process)
{
	outlive_the_listener(false);
}

TEST(service_survives_the_death_of_the_serving_process)
{
	outlive_the_listener(true);
}

TEST(service_of_a_dead_process_can_be_claimed)
{
	struct peer holder = spawn(hold_service);
	struct side *side = open_dgram(OPTS(.service = "7001"));
	struct name held = let_claim(holder, "7002");

	CHECK_EQ(claim_status(side, "7002"), -FI_EADDRINUSE);
	check_same_name(resolve(HOST, "7002"), held);
	kill_peer(holder);
	struct fid_ep *heir = enabled_ep(side, info_for("7002"), NULL);

	check_same_name(resolve(HOST, "7002"), name_of(&heir->fid));
}

TEST(service_resolves_between_two_guests, .tags = PAIR)
{
	struct side *side = open_dgram(OPTS(.service = "7001"));
	fi_addr_t addr;

	meet(other_guest);
	CHECK_EQ(fi_av_insertsvc(side->av, other_addr(), "7001", &addr, 0, NULL), 1);
	check_same_name(lookup(side->av, addr), resolve(other_addr(), "7001"));
	side->peer = addr;
	exchange(side, other_guest, 100);
}

/* One request of stock's name protocol, sent to the other guest's listener. */
static void request_of_other_guest(uint8_t op, int32_t service, struct name name)
{
	struct name listener = socket_name(other_addr(), name_server_port());
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	uint8_t request[8 + sizeof(service) + sizeof(struct ud_addr)] = { 0, op };

	memcpy(request + 8, &service, sizeof(service));
	memcpy(request + 8 + sizeof(service), ud_of(&name), sizeof(struct ud_addr));
	OK(connect(fd, (struct sockaddr *)listener.bytes, listener.len));
	tell((struct peer){ .fd = fd }, request, sizeof(request));
	/* There is no reply: the listener hangs up once it has dealt with it. */
	CHECK_LE(read(fd, request, 1), 0);
	close(fd);
}

TEST(service_is_registered_only_from_its_own_host, .tags = PAIR)
{
	enum { ADD, DELETE };
	struct name own = name_of(&open_dgram(OPTS(.service = "7001"))->ep->fid);

	meet(other_guest);
	request_of_other_guest(ADD, 7002, own);
	request_of_other_guest(DELETE, 7001, resolve(other_addr(), "7001"));
	meet(other_guest);
	CHECK_EQ(resolve_status("7002"), -FI_ENODATA);
	check_same_name(resolve(HOST, "7001"), own);
}
