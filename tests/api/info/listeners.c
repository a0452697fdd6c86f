/* The ways of asking fi_getinfo for a listener: on every device, or for this host alone. */
#include "traffic.h"

static struct fi_info *any_format(void)
{
	struct fi_info *hints = hints_for(FI_EP_MSG, DEFAULTS);

	hints->addr_format = FI_FORMAT_UNSPEC;
	return hints;
}

static struct side *listener_of(struct fi_info *info)
{
	struct side *side = zeroed(sizeof(*side));

	side->info = info;
	OK(fi_fabric(info->fabric_attr, &side->fabric, NULL));
	OWN(side->fabric);
	side->eq = open_eq(side, (struct fi_eq_attr){ .wait_obj = FI_WAIT_FD });
	return listen_on(side);
}

static void check_hears(struct side *listener, const char *ip, int port)
{
	struct side *client = open_client(socket_name(ip, port), OPTS(.ipv6 = strchr(ip, ':')));

	start_connect(client, NULL);
	struct fi_info *request =
		expect_event_driving(listener->eq, FI_CONNREQ, &listener->pep->fid, client->eq).info;

	CHECK_STR(request->domain_attr->name, client->info->domain_attr->name);
	OK(fi_reject(listener->pep, request->handle, NULL, 0));
	CHECK_EQ(expect_eq_error(client->eq, &client->ep->fid, NULL).err, FI_ECONNREFUSED);
}

static void check_listens_everywhere(struct fi_info *info, int port, bool ipv6)
{
	struct side *listener = listener_of(info);

	CHECK_EQ(port_of(name_of(&listener->pep->fid).bytes), port);
	check_hears(listener, ipv6 ? test_addr6() : test_addr(), port);
	if (!ipv6 && has_profile("two-devices"))
		check_hears(listener, SIMNIC_PORT2_ADDR, port);
	close_all();
}

static void every_wildcard_listens(void)
{
	const struct {
		const char *node;
		uint64_t flags;
		bool ipv6;
	} ways[] = {
		{ NULL, 0, false },
		{ NULL, FI_SOURCE, false },
		{ "*", FI_SOURCE, false },
		{ " * ", FI_SOURCE | FI_NUMERICHOST, false },
		{ "", FI_SOURCE, false },
		{ "0", FI_SOURCE, false },
		{ "0.0.0.0", FI_SOURCE, false },
		{ "::", FI_SOURCE, true },
		{ "[::]", FI_SOURCE, true },
	};
	const char *const strings[] = { "fi_sockaddr_in://:%d", "fi_sockaddr_in://0.0.0.0:%d",
					"fi_sockaddr_in://*:%d" };

	for (size_t i = 0; i < COUNT(ways); i++) {
		int port = free_port();

		note("node '%s'", ways[i].node ? ways[i].node : "NULL");
		check_listens_everywhere(
			get_info(any_format(), ways[i].node, text("%d", port), ways[i].flags), port,
			ways[i].ipv6);
	}
	for (size_t i = 0; i < COUNT(strings); i++) {
		int port = free_port();

		note("%s", strings[i]);
		check_listens_everywhere(get_info(any_format(), text(strings[i], port), NULL, FI_SOURCE),
					 port, false);
	}
	int port = free_port();
	struct name any = socket_name("0.0.0.0", port);
	struct fi_info *hints = any_format();

	/* If rxm sees these hints, it sets their port to 0 before the provider is asked. */
	hints->fabric_attr->prov_name = strdup(text("%s;^ofi_rxm", provider_name()));
	hints->src_addr = memcpy(malloc(any.len), any.bytes, hints->src_addrlen = any.len);
	check_listens_everywhere(get_info(hints, NULL, NULL, 0), port, false);
	port = free_port();
	hints = hints_for(FI_EP_MSG, OPTS(.ipv6 = true));
	check_listens_everywhere(get_info(hints, "*", text("%d", port), FI_SOURCE), port, true);
}

TEST(wildcard_listens_in_every_spelling)
{
	every_wildcard_listens();
}

TEST(wildcard_listens_on_every_device, .profile = "two-devices")
{
	every_wildcard_listens();
}

TEST(wildcard_listens_on_a_host_without_ipv4, .profile = "ipv6-only")
{
	int port = free_port();

	check_listens_everywhere(get_info(any_format(), NULL, text("%d", port), FI_SOURCE), port, true);
}

TEST(wildcard_hears_a_device_that_came_up_later, .profile = "two-devices")
{
	int port = free_port();
	struct side *client = open_client(socket_name(SIMNIC_PORT2_ADDR, port), DEFAULTS);

	simnic()->set_port(2, false);
	struct side *listener =
		listener_of(get_info(any_format(), "0.0.0.0", text("%d", port), FI_SOURCE | RESCAN));

	simnic()->set_port(2, true);
	start_connect(client, NULL);
	struct event request =
		expect_event_driving(listener->eq, FI_CONNREQ, &listener->pep->fid, client->eq);

	CHECK_STR(request.info->domain_attr->name, SIMNIC_DEVICE2);
	OK(fi_reject(listener->pep, request.info->handle, NULL, 0));
}

TEST(wildcard_names_a_datagram_service, .needs = DEV_DATAGRAMS)
{
	struct fi_info *info = get_info(hints_for(FI_EP_DGRAM, DEFAULTS), "*", "7001", FI_SOURCE);

	CHECK_EQ(((struct ud_addr *)info->src_addr)->service, 7001);
}

TEST(localhost_listener_is_at_the_ports_address_and_hears_this_host)
{
	int port = free_port();
	struct fi_info *first = get_info(any_format(), "127.0.0.1", text("%d", port), FI_SOURCE);
	struct fi_info *again = get_info(first, NULL, NULL, 0);
	struct side *listener = listener_of(again);

	CHECK_MEM(again->src_addr, first->src_addr, first->src_addrlen);
	check_same_name(name_of(&listener->pep->fid), socket_name(test_addr(), port));
	check_hears(listener, test_addr(), port);
}
