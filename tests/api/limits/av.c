/* Address vectors that are large, full of duplicates, or short of memory. */
#include "heap.h"
#include "traffic.h"

static void next_qp(struct name *name) { ud_of(name)->qpn++; }
static void next_qp_with_a_service(struct name *name) { ud_of(name)->service = ud_of(name)->qpn++; }
static void same_address(struct name *name) { (void)name; }

static void next_host(struct name *name)
{
	struct in_addr *ip = &((struct sockaddr_in *)name->bytes)->sin_addr;

	ip->s_addr = htonl(ntohl(ip->s_addr) + 1);
}

/* No packet is sent to these addresses. */
static void fill_up(struct side *side, struct name name, void (*next)(struct name *))
{
	struct name last = name;
	fi_addr_t addr, newest = 0;
	int error = 0;

	limit_growth(6 << 20);
	while (fi_av_insert(side->av, name.bytes, 1, &addr, FI_SYNC_ERR, &error) == 1) {
		newest = addr;
		last = name;
		next(&name);
	}
	CHECK_EQ(error, FI_ENOMEM);
	CHECK_EQ(addr, FI_ADDR_NOTAVAIL);
	CHECK_GE(newest, 10000);
	check_same_name(lookup(side->av, newest), last);
	for (addr = newest - 5000; addr < newest; addr++)
		OK(fi_av_remove(side->av, &addr, 1, 0));
	CHECK_EQ(insert(side, name), newest - 5000);
	limit_growth(0);
	CHECK_LOG("AV", "memory");
}

static void fill_with_datagram_addresses(uint64_t caps, void (*next)(struct name *))
{
	struct pair p = dgram_pair(OPTS(.caps = caps));

	fill_up(p.a, name_of(&p.b->ep->fid), next);
	transfer(p.a, p.b, 8);
}

#define SHORT_OF_MEMORY .tags = SIM | HEAVY, .env = { "FI_LOG_LEVEL=warn", "MALLOC_ARENA_MAX=1" }

TEST(av_runs_out_of_memory_for_routes, SHORT_OF_MEMORY)
{
	fill_with_datagram_addresses(0, next_qp);
}

TEST(av_runs_out_of_memory_for_services, SHORT_OF_MEMORY)
{
	fill_with_datagram_addresses(0, next_qp_with_a_service);
}

TEST(av_runs_out_of_memory_for_sources, SHORT_OF_MEMORY)
{
	fill_with_datagram_addresses(FI_SOURCE, next_qp);
}

TEST(av_runs_out_of_memory_for_duplicates, SHORT_OF_MEMORY)
{
	fill_with_datagram_addresses(FI_SOURCE, same_address);
}

TEST(av_runs_out_of_memory_for_socket_addresses, SHORT_OF_MEMORY)
{
	fill_up(open_side(FI_EP_MSG, OPTS(.av = true)), socket_name("198.18.0.1", 1), next_host);
}

TEST(av_runs_out_of_memory_when_sources_are_first_asked_for, SHORT_OF_MEMORY)
{
	struct side *sender = open_dgram(DEFAULTS), *side = open_side(FI_EP_DGRAM, OPTS(.caps = FI_SOURCE));
	struct name name = name_of(&sender->ep->fid);

	for (int i = 0; i < 200000; i++, next_qp(&name))
		insert(side, name);
	struct fid_ep *ep = bound_ep(side, side->info, NULL);

	limit_growth(4 << 20);
	CHECK_EQ(fi_enable(ep), -FI_ENOMEM);
	limit_growth(0);
	OK(fi_enable(ep));
	post_recv(side, 0, 1, CTX(1));
	send_byte(sender, sender->ep, insert(sender, name_of(&ep->fid)), 1);
	CHECK_EQ(expect_source(side->rxcq, CTX(1)), 0);
}

static fi_addr_t source_of(struct pair p)
{
	post_recv(p.b, 0, 1, CTX(1));
	send_byte(p.a, p.a->ep, p.a->peer, 1);
	return expect_source(p.b->rxcq, CTX(1));
}

/* If each took time in proportion to those before it, the case would never end. */
static void insert_over_and_over(struct pair p, struct name sender, fi_addr_t first)
{
	enum { TIMES = 400000 };

	for (fi_addr_t addr = first; addr < TIMES; addr++)
		CHECK_EQ(insert(p.b, sender), addr);
	CHECK_EQ(source_of(p), 0);
	for (fi_addr_t addr = 1; addr < TIMES; addr += 2)
		OK(fi_av_remove(p.b->av, &addr, 1, 0));
	for (fi_addr_t addr = 0; addr < TIMES - 2; addr += 2)
		OK(fi_av_remove(p.b->av, &addr, 1, 0));
	CHECK_EQ(source_of(p), TIMES - 2);
	OK(fi_av_remove(p.b->av, &(fi_addr_t){ TIMES - 2 }, 1, 0));
	CHECK_EQ(source_of(p), FI_ADDR_NOTAVAIL);
}

TEST(av_takes_one_address_over_and_over_dgram, .tags = SIM | HEAVY)
{
	struct pair p = dgram_pair(OPTS(.caps = FI_SOURCE));

	insert_over_and_over(p, name_of(&p.a->ep->fid), 1);
}

TEST(av_takes_one_address_over_and_over_msg, .tags = SIM | HEAVY)
{
	struct pair p = msg_pair(OPTS(.caps = FI_SOURCE, .av = true));

	insert_over_and_over(p, peer_name(p.b->ep), 0);
}

TEST(av_spends_under_100_bytes_on_a_socket_address, .tags = SIM | HEAVY)
{
	struct side *side = msg_pair(OPTS(.caps = FI_SOURCE, .av = true)).b;
	struct name name = socket_name("198.18.0.1", 1);
	int64_t before = heap().bytes;

	for (int count = 1; count <= 60000; count++, next_host(&name)) {
		insert(side, name);
		CHECK_LE(heap().bytes - before, 100 * count + 32768);
	}
}

/* With no valid service, the node never reaches a resolver. */
TEST(av_refuses_a_huge_name_without_copying_it, SHORT_OF_MEMORY)
{
	enum { LEN = 32 << 20 };
	struct side *side = open_side(FI_EP_MSG, OPTS(.av = true));
	char *name = memset(zeroed(LEN + 1), ' ', LEN);
	fi_addr_t addr;

	name[0] = name[LEN - 1] = '7';
	limit_growth(4 << 20);
	CHECK_EQ(fi_av_insertsvc(side->av, test_addr(), name, &addr, 0, NULL), 0);
	CHECK_EQ(getinfo_status(hints_for(FI_EP_MSG, DEFAULTS), name, name, FI_NUMERICHOST), -FI_ENODATA);
	limit_growth(0);
}
