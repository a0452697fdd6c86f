/* Address vectors: insertion, table indices, removal, look-up and printing. */
#include "core/common.h"

/* Distinct, well-formed addresses on the side's own port. */
static struct ud_addr *neighbours(struct side *side, size_t count)
{
	struct ud_addr *addrs = zeroed(count * sizeof(*addrs));
	struct name own = name_of(&side->ep->fid);

	for (size_t i = 0; i < count; i++) {
		addrs[i] = *ud_of(&own);
		addrs[i].qpn = 1000 + i;
	}
	return addrs;
}

static void check_holds(struct fid_av *av, fi_addr_t addr, const struct ud_addr *expected)
{
	struct name found = lookup(av, addr);

	CHECK_MEM(ud_of(&found), expected, sizeof(*expected));
}

static int lookup_status(struct fid_av *av, fi_addr_t addr)
{
	struct name name = { .len = sizeof(name.bytes) };

	return fi_av_lookup(av, addr, name.bytes, &name.len);
}

TEST(av_table_indices_count_across_calls)
{
	struct side *side = open_dgram(OPTS(.av_type = FI_AV_TABLE));
	struct ud_addr *addrs = neighbours(side, 6);
	fi_addr_t index[3];

	CHECK_EQ(fi_av_insert(side->av, addrs, 0, NULL, 0, NULL), 0);
	CHECK_EQ(fi_av_insert(side->av, addrs, 3, NULL, FI_MORE, NULL), 3);
	CHECK_EQ(fi_av_insert(side->av, addrs + 3, 3, index, 0, NULL), 3);
	for (size_t i = 0; i < 3; i++)
		CHECK_EQ(index[i], 3 + i);
	for (size_t i = 0; i < 6; i++)
		check_holds(side->av, i, &addrs[i]);
	REFUSED(lookup_status(side->av, 6));
}

TEST(av_table_reuses_the_lowest_free_index)
{
	struct side *side = open_dgram(OPTS(.av_type = FI_AV_TABLE));
	struct ud_addr *addrs = neighbours(side, 10);
	fi_addr_t index[4];

	CHECK_EQ(fi_av_insert(side->av, addrs, 6, NULL, 0, NULL), 6);
	OK(fi_av_remove(side->av, (fi_addr_t[]){ 3, 1, 4 }, 3, 0));
	REFUSED(lookup_status(side->av, 1));
	check_holds(side->av, 2, &addrs[2]);
	CHECK_EQ(fi_av_insert(side->av, addrs + 6, 4, index, 0, NULL), 4);
	CHECK_MEM(index, ((fi_addr_t[]){ 1, 3, 4, 6 }), sizeof(index));
	check_holds(side->av, 3, &addrs[7]);
}

TEST(av_grows_past_its_count)
{
	for (enum fi_av_type type = FI_AV_MAP; type <= FI_AV_TABLE; type++) {
		struct side *side = open_dgram(OPTS(.av_type = type));
		struct fid_av *av = open_av(side, (struct fi_av_attr){ .type = type, .count = 2 });
		struct ud_addr *addrs = neighbours(side, 300);
		fi_addr_t mapped[300];

		CHECK_EQ(fi_av_insert(av, addrs, 300, mapped, 0, NULL), 300);
		for (size_t i = 0; i < 300; i++)
			check_holds(av, mapped[i], &addrs[i]);
		OK(fi_av_remove(av, mapped, 150, 0));
	}
}

TEST(av_sync_err_reports_each_address)
{
	struct side *side = open_dgram(OPTS(.av_type = FI_AV_TABLE));
	struct ud_addr *addrs = neighbours(side, 3);
	int status[3] = { 1, 0, 1 };
	fi_addr_t index[3];

	addrs[1] = (struct ud_addr){ 0 };
	CHECK_EQ(fi_av_insert(side->av, addrs, 3, index, FI_SYNC_ERR, status), 2);
	CHECK(!status[0] && status[1] && !status[2]);
	CHECK_EQ(index[1], FI_ADDR_NOTAVAIL);
	check_holds(side->av, index[0], &addrs[0]);
	check_holds(side->av, index[2], &addrs[2]);
}

TEST(av_lookup_truncates_and_gives_the_size)
{
	struct side *side = open_dgram(DEFAULTS);
	struct name own = name_of(&side->ep->fid), found = { .len = 18 };
	fi_addr_t addr = insert(side, own);

	found.bytes[18] = 0x5a;
	OK(fi_av_lookup(side->av, addr, found.bytes, &found.len));
	CHECK_EQ(found.len, own.len);
	CHECK_MEM(found.bytes, own.bytes, 18);
	CHECK_EQ(found.bytes[18], 0x5a);

	found.len = 0;
	OK(fi_av_lookup(side->av, addr, NULL, &found.len));
	CHECK_EQ(found.len, own.len);
}

static void check_straddr(struct fid_av *av, const void *addr, const char *expected)
{
	char buf[128];
	size_t len = sizeof(buf);

	CHECK_EQ(fi_av_straddr(av, addr, buf, &len), buf);
	CHECK_STR(buf, expected);
	CHECK_EQ(len, strlen(expected) + 1);

	memset(buf, 'x', sizeof(buf));
	len = 6;
	CHECK_EQ(fi_av_straddr(av, addr, buf, &len), buf);
	CHECK_MEM(buf, ((char[]){ 'f', 'i', '_', expected[3], expected[4], 0, 'x' }), 7);
	CHECK_EQ(len, strlen(expected) + 1);
}

TEST(av_straddr_prints_libfabrics_forms)
{
	struct ud_addr ud = { .qpn = 0x1a, .lid = 0x2b, .pkey = 0xffff, .sl = 3 };

	inet_pton(AF_INET6, "fe80::1:2", &ud.gid);
	check_straddr(open_dgram(DEFAULTS)->av, &ud, "fi_addr_ib_ud://fe80::1:2:1a/2b/ffff/3");
	check_straddr(open_side(FI_EP_MSG, OPTS(.av = true))->av,
		      socket_name("127.0.0.1", 80).bytes, "fi_sockaddr_in://127.0.0.1:80");
	check_straddr(open_side(FI_EP_MSG, OPTS(.av = true, .ipv6 = true))->av,
		      socket_name("::1", 80).bytes, "fi_sockaddr_in6://[::1]:80");
}

TEST(av_of_a_connected_domain_holds_socket_addresses)
{
	struct side *side = open_side(FI_EP_MSG, OPTS(.av = true));
	struct name name = socket_name(test_addr(), 4711);
	fi_addr_t addr;

	check_same_name(lookup(side->av, insert(side, name)), name);
	CHECK_EQ(fi_av_insertsvc(side->av, test_addr(), "4712", &addr, 0, NULL), 1);
	check_same_name(lookup(side->av, addr), socket_name(test_addr(), 4712));
}

TEST(av_unspecified_type_is_reported_back)
{
	struct side *side = open_side(FI_EP_DGRAM, DEFAULTS);
	struct fi_av_attr attr = { .type = FI_AV_UNSPEC };
	struct fid_av *av;

	OK(fi_av_open(side->domain, &attr, &av, CTX(1)));
	OWN(av);
	CHECK(attr.type == FI_AV_MAP || attr.type == FI_AV_TABLE);
	CHECK_EQ(av->fid.fclass, FI_CLASS_AV);
	CHECK_EQ(av->fid.context, CTX(1));
}

TEST(av_bad_arguments_change_nothing)
{
	struct pair p = dgram_pair(DEFAULTS);
	struct fid_av *av = p.a->av;
	struct ud_addr *addrs = neighbours(p.a, 1);
	fi_addr_t addr, unused = 12345;

	REFUSED(fi_av_insert(av, NULL, 1, &addr, 0, NULL));
	CHECK_EQ(fi_av_insert(av, addrs, 1, &addr, FI_PEEK, NULL), -FI_EBADFLAGS);
	REFUSED(fi_av_insert(av, addrs, 1, &addr, FI_SYNC_ERR, NULL));
	REFUSED(fi_av_remove(av, &unused, 1, 0));
	REFUSED(fi_av_remove(av, NULL, 1, 0));
	REFUSED(fi_av_remove(av, &p.a->peer, 1, FI_PEEK));
	REFUSED(lookup_status(av, FI_ADDR_NOTAVAIL));
	REFUSED(fi_av_lookup(av, p.a->peer, addrs, NULL));
	transfer(p.a, p.b, 8);

	REFUSED(fi_av_open(p.a->domain, NULL, &av, NULL));
	REFUSED(fi_av_open(p.a->domain, &(struct fi_av_attr){ .type = 99 }, &av, NULL));
	REFUSED(fi_av_open(p.a->domain, &(struct fi_av_attr){ .name = "shared" }, &av, NULL));
	REFUSED(fi_av_open(p.a->domain, &(struct fi_av_attr){ .flags = FI_READ }, &av, NULL));
}

/* On RoCE a handle holds the MAC address that the peer had when it was made. */
/* Enough ports that the provider does not list them all. */
TEST(av_gives_a_port_one_handle_in_a_large_cluster, .tags = SIM)
{
	enum { PORTS = 5000, EARLY = 1000 };
	struct side *side = open_dgram(DEFAULTS);
	uint64_t before = simnic()->calls(SIMNIC_ibv_create_ah);
	struct ud_addr *addrs = neighbours(side, 2);
	fi_addr_t entries[2];

	for (int step = 0; step < PORTS + EARLY; step++) {
		int port = step % PORTS;

		for (int i = 0; i < 2; i++)
			addrs[i].gid.s6_addr16[7] = htons(100 + port);
		CHECK_EQ(fi_av_insert(side->av, addrs, 2, entries, 0, NULL), 2);
		check_holds(side->av, entries[1], &addrs[1]);
	}
	CHECK_EQ(simnic()->calls(SIMNIC_ibv_create_ah) - before, PORTS);
}

TEST(av_shares_a_port_s_handle_only_while_it_is_in_use, .tags = SIM)
{
	struct side *side = open_dgram(DEFAULTS);
	uint64_t before = simnic()->calls(SIMNIC_ibv_create_ah);
	struct ud_addr *addrs = neighbours(side, 2);
	fi_addr_t entries[2];

	for (int round = 1; round <= 300; round++) {
		CHECK_EQ(fi_av_insert(side->av, addrs, 2, entries, 0, NULL), 2);
		CHECK_EQ(simnic()->calls(SIMNIC_ibv_create_ah), before + round);
		OK(fi_av_remove(side->av, entries, 2, 0));
	}
	CHECK_EQ(simnic()->live(SIMNIC_AH), 256);
}
