/* A port's GIDs and LID change under a running program. */
#include "traffic.h"

static struct ud_addr *source_of(struct fi_info *info)
{
	return info->src_addr;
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
