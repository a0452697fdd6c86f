/* Which devices are offered and opened, and what a scan that fails or is overtaken leaves. */
#include <sys/resource.h>

#include "traffic.h"

static int status_of(enum fi_ep_type type, uint64_t flags)
{
	return getinfo_status(hints_for(type, DEFAULTS), NULL, NULL, flags);
}

/*
 * librdmacm opens the device of an address that is bound. Stock verbs may have made it open them
 * all already, so the binds are counted too.
 */
TEST(filter_keeps_other_devices_closed, .profile = "two-devices",
     .env = { "FI_VERBS_DEVICE_NAME=" SIMNIC_DEVICE })
{
	load_providers();
	uint64_t opens = simnic()->opens(1), binds = simnic()->calls(SIMNIC_rdma_bind_addr);

	for (struct fi_info *info = get_info(NULL, NULL, NULL, 0); info; info = info->next) {
		CHECK_STR(info->nic->device_attr->name, SIMNIC_DEVICE);
		binds += info->ep_attr->type == FI_EP_MSG;
	}
	CHECK_EQ(getinfo_status(hints_for(FI_EP_MSG, DEFAULTS), SIMNIC_PORT2_ADDR, NULL, FI_SOURCE),
		 -FI_ENODATA);
	CHECK_EQ(simnic()->calls(SIMNIC_rdma_bind_addr), binds);
	struct pair p = msg_pair(DEFAULTS);

	transfer(p.a, p.b, 100);
	CHECK_EQ(simnic()->opens(1), opens);
}

TEST(filter_of_absent_devices_offers_nothing, .env = { "FI_VERBS_DEVICE_NAME=absent0 absent1" })
{
	CHECK_EQ(getinfo_status(NULL, NULL, NULL, 0), -FI_ENODATA);
}

static void outlasts_a_failed_rescan(void (*cause)(bool on))
{
	struct pair connected = msg_pair(DEFAULTS);
	struct side *datagrams = device_has(DEV_DATAGRAMS) ? open_side(FI_EP_DGRAM, DEFAULTS) : NULL;
	struct fid_domain *domain;

	cause(true);
	CHECK_EQ(status_of(FI_EP_MSG, RESCAN), -FI_ENODATA);
	cause(false);
	connect_sides(connected.a, connected.b, NULL);
	if (datagrams)
		enabled_ep(datagrams, datagrams->info, NULL);
	OK(fi_domain(connected.a->fabric, connected.a->info, &domain, NULL));
	OWN(domain);
	OK(status_of(FI_EP_MSG, 0));
}

static void port_down(bool on)
{
	simnic()->set_port(1, !on);
	if (has_profile("two-ports"))
		simnic()->set_port(2, !on);
}

static void no_descriptors(bool on)
{
	static struct rlimit before;

	if (on)
		OK(getrlimit(RLIMIT_NOFILE, &before));
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ on ? 0 : before.rlim_cur, before.rlim_max }));
}

TEST(rescan_with_the_port_down_harms_nothing, .tags = SIM)
{
	outlasts_a_failed_rescan(port_down);
}

TEST(rescan_with_no_descriptors_harms_nothing, .tags = RXE)
{
	outlasts_a_failed_rescan(no_descriptors);
}

TEST(rescan_is_not_needed_for_a_port_that_was_down_at_first, .tags = SIM)
{
	load_providers();
	port_down(true);
	CHECK_EQ(status_of(FI_EP_MSG, 0), -FI_ENODATA);
	port_down(false);
	OK(status_of(FI_EP_MSG, 0));
}

TEST(rescan_is_not_needed_to_ask_for_a_new_address, .tags = RXE | ALONE)
{
	struct fi_info *hints = hints_for(FI_EP_MSG, DEFAULTS);

	OK(status_of(FI_EP_MSG, 0));
	shell("ip address add 192.0.2.78/32 dev $RUSTVERBS_TEST_NETDEV");
	sleep_ms(200);
	int status = getinfo_status(hints, "192.0.2.78", NULL, FI_SOURCE);

	shell("ip address del 192.0.2.78/32 dev $RUSTVERBS_TEST_NETDEV");
	OK(status);
}

TEST(scan_outlasts_one_failure_to_list_interfaces, .tags = SIM)
{
	OK(status_of(FI_EP_MSG, 0));
	simnic()->fail_nth(SIMNIC_getifaddrs, 1, ECONNREFUSED);
	OK(status_of(FI_EP_MSG, RESCAN));
	CHECK_STR(simnic()->failed_call(), "getifaddrs");
}

TEST(scan_passes_over_an_unreadable_gid, .profile = "roce-v2")
{
	char *fabric = get_info(hints_for(FI_EP_MSG, DEFAULTS), NULL, NULL, 0)->fabric_attr->name;

	for (unsigned index = 0; index <= 2; index += 2) {
		simnic()->break_gid(1, index);
		CHECK_STR(get_info(hints_for(FI_EP_MSG, DEFAULTS), NULL, NULL, RESCAN)->fabric_attr->name,
			  fabric);
		struct pair p = dgram_pair(DEFAULTS);

		transfer(p.a, p.b, 100);
	}
}

TEST(scan_offers_no_datagrams_where_the_driver_has_none, .profile = "no-ud")
{
	CHECK_EQ(status_of(FI_EP_DGRAM, 0), -FI_ENODATA);
	OK(status_of(FI_EP_MSG, 0));
}

TEST(scan_offers_no_shared_receives_where_the_driver_has_none, .profile = "no-srq")
{
	struct fi_info *hints = hints_for(FI_EP_MSG, DEFAULTS);

	CHECK_EQ(get_info(hints, NULL, NULL, 0)->domain_attr->max_ep_srx_ctx, 0);
	hints->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	CHECK_EQ(getinfo_status(hints, NULL, NULL, 0), -FI_ENODATA);
}

TEST(scan_gives_sends_more_buffers_than_reads_have, .profile = "one-read-sge")
{
	CHECK_EQ(get_info(hints_for(FI_EP_MSG, DEFAULTS), NULL, NULL, 0)->tx_attr->iov_limit, 4);
}

/* A struct sockaddr_ib has its partition key where an IP address has its port. */
TEST(scan_finds_the_partition_of_a_destination, .profile = "ib,two-pkeys")
{
	struct fi_info *hints = hints_for(FI_EP_MSG, DEFAULTS), *own;

	hints->addr_format = FI_SOCKADDR_IB;
	own = get_info(hints, NULL, NULL, 0);
	hints->dest_addrlen = own->src_addrlen;
	uint16_t *dest = hints->dest_addr = malloc(own->src_addrlen);

	memcpy(dest, own->src_addr, own->src_addrlen);
	/* Another port's GID. */
	dest[11] ^= 0xffff;
	dest[1] = htons(0x8001);
	CHECK_EQ(ntohs(((uint16_t *)get_info(hints, NULL, NULL, 0)->src_addr)[1]), 0x8001);
	dest[1] = htons(0x8002);
	CHECK_EQ(getinfo_status(hints, NULL, NULL, 0), -FI_ENODATA);
}
