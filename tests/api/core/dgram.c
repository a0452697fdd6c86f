/* Datagram endpoints, addressed by fi_getname. */
#include "harness.h"

TEST(dgram_with_prefix, .tags = BASIC)
{
	struct pair p = dgram_pair(OPTS(.mode = FI_MSG_PREFIX));

	CHECK_EQ(p.b->prefix, 40);
	transfer(p.a, p.b, 100);
	transfer(p.b, p.a, p.b->info->ep_attr->max_msg_size);
}
