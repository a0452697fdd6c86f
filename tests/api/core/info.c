/* What fi_getinfo lists, and how it resolves nodes and services. */
#include "core/common.h"

/* The provider's own results, without the utility providers layered on them. */
static int count_own(struct fi_info *list, enum fi_ep_type type, uint32_t format)
{
	int count = 0;

	for (struct fi_info *info = list; info; info = info->next)
		count += !strcmp(info->fabric_attr->prov_name, provider_name()) &&
			 info->ep_attr->type == type && info->addr_format == format;
	return count;
}

static void check_filled_in(struct fi_info *info)
{
	note("%s on %s", info->domain_attr->name, info->fabric_attr->name);
	CHECK(*info->domain_attr->name && *info->fabric_attr->name);
	CHECK(info->src_addr && info->src_addrlen);
	CHECK_FLAGS(info->caps, FI_MSG | FI_SEND | FI_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM);
	CHECK_FLAGS(info->caps, info->tx_attr->caps | info->rx_attr->caps);
	CHECK_EQ(info->domain_attr->mr_mode & FI_MR_LOCAL, info->ep_attr->type == FI_EP_RDM ? 0 : FI_MR_LOCAL);
	CHECK(info->tx_attr->size && info->tx_attr->iov_limit && info->tx_attr->inject_size);
	CHECK(info->rx_attr->size && info->rx_attr->iov_limit);
	CHECK_GE(info->ep_attr->max_msg_size, 256);
	CHECK_EQ(info->domain_attr->cq_data_size, device_has(DEV_IMMEDIATE_DATA) ? 4 : 0);
	CHECK(info->domain_attr->cq_cnt && info->domain_attr->ep_cnt && info->domain_attr->mr_cnt);
	CHECK_EQ(info->fabric_attr->api_version, API_VERSION);
}

TEST(info_without_hints_lists_every_kind)
{
	struct fi_info *list = get_info(NULL, NULL, NULL, 0);

	CHECK_GE(count_own(list, FI_EP_MSG, FI_SOCKADDR_IN), 1);
	CHECK_GE(count_own(list, FI_EP_MSG, FI_SOCKADDR_IN6), 1);
	CHECK_EQ(count_own(list, FI_EP_DGRAM, FI_ADDR_IB_UD) > 0, device_has(DEV_DATAGRAMS));
	for (struct fi_info *info = list; info; info = info->next)
		if (!strcmp(info->fabric_attr->prov_name, provider_name()))
			check_filled_in(info);
}

TEST(info_names_are_those_of_stock)
{
	struct fi_info *msg = get_info(hints_for(FI_EP_MSG, DEFAULTS), NULL, NULL, 0);

	CHECK_STR(msg->domain_attr->name, msg->nic->device_attr->name);
	CHECK_WORDS(msg->fabric_attr->name, on_iwarp() ? "Ethernet-iWARP" : "IB-0x");
	CHECK_EQ(msg->ep_attr->protocol, on_iwarp() ? FI_PROTO_IWARP : FI_PROTO_RDMA_CM_IB_RC);
	if (!device_has(DEV_DATAGRAMS))
		return;
	struct fi_info *dgram = get_info(hints_for(FI_EP_DGRAM, DEFAULTS), NULL, NULL, 0);

	CHECK_STR(dgram->domain_attr->name, text("%s-dgram", dgram->nic->device_attr->name));
	CHECK_EQ(dgram->ep_attr->protocol, FI_PROTO_IB_UD);
}

TEST(info_describes_the_nic)
{
	struct fi_info *info = get_info(hints_for(type_of_row(1), DEFAULTS), NULL, NULL, 0);
	struct fi_info *copy = fi_dupinfo(info);

	CHECK(info->nic && info->nic->device_attr && info->nic->bus_attr && info->nic->link_attr);
	CHECK_EQ(info->nic->link_attr->state, FI_LINK_UP);
	CHECK_GE(info->nic->link_attr->speed, 1000000);
	if (info->ep_attr->type == FI_EP_DGRAM)
		CHECK_EQ(info->nic->link_attr->mtu, info->ep_attr->max_msg_size);
	CHECK_STR(info->nic->link_attr->network_type,
		  has_profile("ib") || has_profile("ib-grh") ? "InfiniBand" : "Ethernet");

	CHECK(copy->nic && copy->nic != info->nic);
	CHECK_STR(copy->nic->device_attr->name, info->nic->device_attr->name);
	fi_freeinfo(copy);

	/* What fi_info -v prints. */
	const char *shown = fi_tostr(info, FI_TYPE_INFO);

	CHECK_WORDS(shown, "state:", "FI_LINK_UP");
	CHECK_WORDS(shown, text("mtu: %zu", info->nic->link_attr->mtu));
	CHECK_WORDS(shown, text("speed: %zu", info->nic->link_attr->speed));
	CHECK_WORDS(shown, "driver:");
}

TEST(info_every_result_opens_at_its_limits)
{
	FOR_EACH_TYPE(type) {
		struct fi_info *hints = hints_for(type, DEFAULTS);

		hints->addr_format = FI_FORMAT_UNSPEC;
		for (struct fi_info *info = get_info(hints, NULL, NULL, 0); info; info = info->next) {
			note("%s", fi_tostr(&info->addr_format, FI_TYPE_ADDR_FORMAT));
			enabled_ep(open_side_on(info, DEFAULTS), info, NULL);
		}
	}
}

TEST(info_picks_a_routable_gid)
{
	struct side *side = open_dgram(DEFAULTS);
	struct name name = name_of(&side->ep->fid);

	if (has_profile("ib") || has_profile("ib-grh"))
		CHECK_NE(ud_of(&name)->lid, 0);
	else
		CHECK(!IN6_IS_ADDR_LINKLOCAL(&ud_of(&name)->gid));
}

TEST(info_lists_both_ports, .profile = "two-ports")
{
	struct fi_info *msg = get_info(hints_for(FI_EP_MSG, DEFAULTS), NULL, NULL, 0);
	struct fi_info *dgram = get_info(hints_for(FI_EP_DGRAM, DEFAULTS), NULL, NULL, 0);

	CHECK_EQ(count_own(msg, FI_EP_MSG, FI_SOCKADDR_IN), 2);
	CHECK_STR(ip_of(msg->src_addr), SIMNIC_ADDR);
	CHECK_STR(ip_of(msg->next->src_addr), SIMNIC_PORT2_ADDR);
	CHECK_GE(count_own(dgram, FI_EP_DGRAM, FI_ADDR_IB_UD), 2);
}

TEST(info_skips_a_port_that_is_down, .profile = "two-ports")
{
	simnic()->set_port(1, false);
	struct fi_info *msg = get_info(hints_for(FI_EP_MSG, DEFAULTS), NULL, NULL, 0);

	CHECK_STR(ip_of(msg->src_addr), SIMNIC_PORT2_ADDR);
	CHECK(!msg->next);

	struct pair p = dgram_pair(DEFAULTS);

	transfer(p.a, p.b, 32);
}

TEST(info_source_flag_names_the_local_address)
{
	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		const char *node = ipv6 ? test_addr6() : test_addr();
		struct fi_info *hints = hints_for(FI_EP_MSG, OPTS(.ipv6 = ipv6));
		struct fi_info *info = get_info(hints, node, "4711", FI_SOURCE | FI_NUMERICHOST);

		CHECK_EQ(info->src_addrlen, socket_name(node, 0).len);
		CHECK_STR(ip_of(info->src_addr), node);
		CHECK_EQ(port_of(info->src_addr), 4711);
		CHECK(!info->dest_addr && !info->dest_addrlen);
		CHECK_EQ(port_of(get_info(hints, NULL, "4712", FI_SOURCE)->src_addr), 4712);
		CHECK_EQ(port_of(get_info(hints, node, NULL, FI_SOURCE)->src_addr), 0);
	}
}

TEST(info_node_and_service_name_the_destination)
{
	struct fi_info *hints = hints_for(FI_EP_MSG, DEFAULTS);

	hints->addr_format = FI_FORMAT_UNSPEC;
	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		const char *node = ipv6 ? test_addr6() : test_addr();
		struct fi_info *info = get_info(hints, node, "4711", 0);

		CHECK_EQ(info->addr_format, ipv6 ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN);
		CHECK_EQ(info->dest_addrlen, socket_name(node, 0).len);
		CHECK_STR(ip_of(info->dest_addr), node);
		CHECK_EQ(port_of(info->dest_addr), 4711);
		CHECK_STR(ip_of(info->src_addr), node);
		CHECK_EQ(port_of(info->src_addr), 0);
	}
}

TEST(info_node_may_be_an_address_string)
{
	struct fi_info *info = get_info(hints_for(FI_EP_MSG, DEFAULTS),
					text("fi_sockaddr_in://%s:4711", test_addr()), NULL, 0);

	CHECK_STR(ip_of(info->dest_addr), test_addr());
	CHECK_EQ(port_of(info->dest_addr), 4711);
	info = get_info(hints_for(FI_EP_MSG, OPTS(.ipv6 = true)),
			text("fi_sockaddr_in6://[%s]:4712", test_addr6()), NULL, FI_SOURCE);
	CHECK_STR(ip_of(info->src_addr), test_addr6());
	CHECK_EQ(port_of(info->src_addr), 4712);
}

TEST(info_addresses_in_hints_come_back)
{
	struct fi_info *hints = hints_for(FI_EP_MSG, DEFAULTS), *info;
	struct name src = socket_name(test_addr(), 4711), dest = socket_name(test_addr(), 4712);

	hints->src_addr = memcpy(malloc(src.len), src.bytes, hints->src_addrlen = src.len);
	hints->dest_addr = memcpy(malloc(dest.len), dest.bytes, hints->dest_addrlen = dest.len);
	info = get_info(hints, NULL, NULL, 0);
	CHECK_MEM(info->src_addr, src.bytes, src.len);
	CHECK_MEM(info->dest_addr, dest.bytes, dest.len);

	/* A node and service take the place of one of the two. */
	info = get_info(hints, test_addr(), "4713", FI_SOURCE);
	CHECK_EQ(port_of(info->src_addr), 4713);
	CHECK_EQ(port_of(info->dest_addr), 4712);
	info = get_info(hints, test_addr(), "4713", 0);
	CHECK_EQ(port_of(info->src_addr), 4711);
	CHECK_EQ(port_of(info->dest_addr), 4713);
}

TEST(info_bad_addresses_find_nothing)
{
	struct fi_info *hints = hints_for(FI_EP_MSG, DEFAULTS);

	CHECK_EQ(getinfo_status(hints, "no number", "1", FI_NUMERICHOST), -FI_ENODATA);
	CHECK_EQ(getinfo_status(hints, test_addr(), "no-such-service", 0), -FI_ENODATA);
	CHECK_EQ(getinfo_status(hints, test_addr(), "70000", 0), -FI_ENODATA);
	CHECK_EQ(getinfo_status(hints, test_addr6(), "1", 0), -FI_ENODATA);
	CHECK_EQ(getinfo_status(hints, unreachable_addr(), "1", FI_SOURCE), -FI_ENODATA);

	hints->src_addr = memcpy(malloc(64), socket_name(test_addr(), 1).bytes, 64);
	hints->src_addrlen = 3;
	CHECK_EQ(getinfo_status(hints, NULL, NULL, 0), -FI_ENODATA);
}

TEST(info_provider_is_listed_without_a_device, .profile = "no-device")
{
	bool listed = false;

	CHECK_EQ(getinfo_status(NULL, NULL, NULL, 0), -FI_ENODATA);
	for (struct fi_info *info = get_info(NULL, NULL, NULL, FI_PROV_ATTR_ONLY); info;
	     info = info->next)
		listed |= !strcmp(info->fabric_attr->prov_name, provider_name());
	CHECK(listed);
}

static void *query_repeatedly(void *hints)
{
	for (int i = 0; i < 5; i++)
		OK(getinfo_status(hints, NULL, NULL, 0));
	return NULL;
}

TEST(info_from_several_threads_at_once)
{
	pthread_t threads[4];

	for (size_t i = 0; i < COUNT(threads); i++)
		threads[i] = start_thread(query_repeatedly,
					  hints_for(type_of_row(i), DEFAULTS));
	for (size_t i = 0; i < COUNT(threads); i++)
		join_thread(threads[i]);
}
