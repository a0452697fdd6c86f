/* The fi_msg calls on connected endpoints. */
#include "harness.h"

TEST(msg_sizes_in_both_directions, .tags = BASIC)
{
	static const size_t sizes[] = { 0, 1, 8, 63, 64, 65, 256, 257, 1024, 1025, 4097, BUF_SIZE };
	struct pair p = msg_pair(DEFAULTS);

	for (size_t i = 0; i < COUNT(sizes); i++) {
		transfer(p.a, p.b, sizes[i]);
		transfer(p.b, p.a, sizes[i]);
	}
}
