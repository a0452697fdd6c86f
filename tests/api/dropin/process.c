/* The ways in which a process reaches the provider: hooks, dlopen, old APIs, rescans and fork. */
#include <rdma/fi_ext_rustverbs.h>

#include "traffic.h"

static void move_on_both_types(const struct opts *opts)
{
	for (size_t i = 0; i < EP_TYPES; i++) {
		struct pair p = pair_of(type_of_row(i), opts);

		transfer(p.a, p.b, 1000);
		transfer(p.b, p.a, 8);
	}
}

TEST(hook_carries_traffic_but_not_the_extension, .env = { "FI_HOOK=noop" })
{
	struct fid_cq *cq = open_side(FI_EP_MSG, OPTS(.wait = FI_WAIT_UNSPEC))->rxcq;
	struct fi_cq_err_entry entry = { 0 };
	struct fid_ep *ep;

	CHECK_EQ(fi_cq_readfromconn(cq, &entry, 1, &ep), -FI_ENOSYS);
	CHECK_EQ(fi_cq_sreadfromconn(cq, &entry, 1, &ep, NULL, 0), -FI_ENOSYS);
	CHECK_EQ(fi_cq_readerrfromconn(cq, &entry, &ep, 0), -FI_ENOSYS);
	move_on_both_types(DEFAULTS);
}

TEST(dlopen_of_libfabric, .tags = HEAVY, .needs = DEV_DATAGRAMS)
{
	CHECK_EQ(shell("\"$(dirname \"$(readlink /proc/%d/exe)\")/dlopen\"", getpid()), 2);
}

TEST(api_versions_from_1_5)
{
	const uint32_t versions[] = { FI_VERSION(1, 5), FI_VERSION(1, 9), fi_version() };

	for (size_t i = 0; i < COUNT(versions); i++) {
		struct pair p = msg_pair(OPTS(.version = versions[i]));

		CHECK_EQ(p.a->info->fabric_attr->api_version, versions[i]);
		post_recv(p.b, 0, 4, CTX(1));
		post_send(p.a, 0, 32, CTX(2));
		expect_cq_error(p.b->rxcq, CTX(1), FI_ETRUNC);
		move_on_both_types(OPTS(.version = versions[i]));
	}
}

static void basic_registration(struct fi_info *hints)
{
	hints->domain_attr->mr_mode = FI_MR_BASIC;
}

TEST(api_1_5_with_basic_registration, .tags = BASIC)
{
	struct pair p = msg_pair(OPTS(.version = FI_VERSION(1, 5), .caps = FI_RMA,
				      .mode = FI_LOCAL_MR, .tune = basic_registration));

	CHECK_EQ(p.a->info->domain_attr->mr_mode, FI_MR_BASIC);
	transfer(p.a, p.b, 1000);
}

static int count_offers(uint64_t flags)
{
	struct fi_info *info = NULL;
	int count = 0;

	fi_getinfo(API_VERSION, NULL, NULL, flags, hints_for(FI_EP_MSG, DEFAULTS), &info);
	for (struct fi_info *each = info; each; each = each->next)
		count++;
	fi_freeinfo(info);
	return count;
}

TEST(rescan_finds_a_new_address, .tags = RXE | ALONE)
{
	struct pair p = msg_pair(DEFAULTS);
	int before = count_offers(0);

	shell("ip address add 192.0.2.77/32 dev $RUSTVERBS_TEST_NETDEV");
	sleep_ms(200);
	int added = count_offers(RESCAN);

	shell("ip address del 192.0.2.77/32 dev $RUSTVERBS_TEST_NETDEV");
	CHECK_EQ(added, before + 1);
	EVENTUALLY(count_offers(RESCAN) == before);
	transfer(p.a, p.b, 100);
}

TEST(rescan_follows_a_port, .profile = "roce-v2")
{
	int before = count_offers(0);

	CHECK_GE(before, 1);
	simnic()->set_port(1, false);
	CHECK_EQ(count_offers(RESCAN), 0);
	simnic()->set_port(1, true);
	CHECK_EQ(count_offers(RESCAN), before);
}

static void wait_and_exit(struct peer parent)
{
	meet(parent);
	/* Runs the libraries' destructors, and leaves the parent's objects alone. */
	exit(0);
}

/* fi_verbs(7) asks for whole pages, since they are kept from the child. */
TEST(fork_leaves_the_parent_working, .tags = RXE, .env = { "RDMAV_FORK_SAFE=1" })
{
	size_t page = sysconf(_SC_PAGESIZE);

	for (size_t i = 0; i < EP_TYPES; i++) {
		struct pair p = pair_of(type_of_row(i), DEFAULTS);

		for (struct side **side = (struct side *[]){ p.a, p.b, NULL }; *side; side++) {
			CLOSE((*side)->mr);
			(*side)->buf = aligned_alloc(page, page);
			(*side)->desc = fi_mr_desc(register_memory(*side, (*side)->buf, page, ANY_ACCESS));
		}
		struct peer child = spawn(wait_and_exit);

		/* Without fork safety, these writes would move the parent to other pages. */
		memset(p.b->buf, 0, page);
		transfer(p.a, p.b, 1000);
		meet(child);
		join(child);
		transfer(p.b, p.a, 1000);
		shell("true");
		transfer(p.a, p.b, 1000);
	}
}
