/* A port's GIDs and LID change under a running program. */
#include "traffic.h"

static struct ud_addr *source_of(struct fi_info *info)
{
	return info->src_addr;
}

static struct ud_addr *offered_source(void)
{
	return source_of(get_info(hints_for(FI_EP_DGRAM, DEFAULTS), NULL, NULL, 0));
}

/* The device's events are read by whoever finds a CQ empty for long enough. */
static void poll_a_while(struct side *side)
{
	for (int i = 0; i < 1000; i++)
		CHECK_EQ(fi_cq_read(side->rxcq, &(struct fi_cq_data_entry){ 0 }, 1), -FI_EAGAIN);
}

TEST(change_of_lid_reaches_new_endpoints_and_results, .profile = "ib")
{
	struct side *a = open_dgram(DEFAULTS), *b = open_side(FI_EP_DGRAM, DEFAULTS);

	simnic()->set_lid(1, 77);
	struct name name = name_of(&enabled_ep(b, b->info, NULL)->fid);

	CHECK_EQ(ud_of(&name)->lid, 77);
	a->peer = insert(a, name);
	transfer(a, b, 100);
	EVENTUALLY((poll_a_while(a), offered_source()->lid == 77));
}

TEST(change_of_gid_reaches_results, .profile = "roce-v2")
{
	struct side *side = open_dgram(DEFAULTS);
	struct in6_addr old = source_of(side->info)->gid;

	simnic()->set_gid(1, 1, NULL);
	EVENTUALLY((poll_a_while(side), memcmp(&offered_source()->gid, &old, sizeof(old))));
}

TEST(change_of_a_gids_place_is_followed, .profile = "roce-v2")
{
	struct side *a = open_dgram(OPTS(.caps = FI_SOURCE)), *b = open_dgram(OPTS(.caps = FI_SOURCE));
	struct in6_addr own = source_of(a->info)->gid, other = own;

	other.s6_addr[15] ^= 0x40;
	simnic()->set_gid(1, 1, &other);
	simnic()->set_gid(1, 2, &own);
	a->peer = insert(a, name_of(&b->ep->fid));
	b->peer = insert(b, name_of(&a->ep->fid));
	post_recv(b, 0, 8, CTX(1));
	send_byte(a, a->ep, a->peer, 1);
	CHECK_EQ(expect_source(b->rxcq, CTX(1)), b->peer);
}

TEST(change_that_takes_our_gid_is_named, .profile = "roce-v2")
{
	struct side *side = open_dgram(DEFAULTS);
	struct name name = name_of(&side->ep->fid);
	struct in6_addr other = source_of(side->info)->gid;
	fi_addr_t addr;

	other.s6_addr[15] ^= 0x40;
	simnic()->set_gid(1, 1, &other);
	CHECK_NE(fi_av_insert(side->av, name.bytes, 1, &addr, 0, NULL), 1);
	CHECK_LOG("has lost GID");
}
