/* Flags and descriptors that mean nothing to a call, or that it cannot honour. */
#include "rdm/rdm.h"

RDM_TEST(inject_flag_means_nothing_to_a_read)
{
	struct pair p = connected_pair(OPTS(.tx_flags = FI_INJECT));
	struct window at = window_on(p.b, filled(LARGE, 7), LARGE, FI_REMOTE_READ);

	EACH(len, size_classes) {
		uint8_t *in = blank(*len);

		OK(fi_read(p.a->ep, in, *len, NULL, p.a->peer, at.addr, at.key, in));
		succeeded(p.a, in);
		CHECK_FILLED(in, *len, 7);
	}
}

RDM_TEST(atomic_with_cq_data_or_a_tag_is_refused)
{
	struct pair p = rdm_pair(OPTS(.caps = FI_ATOMIC));
	struct window at = window_on(p.b, zeroed(8), 8, REMOTE_ACCESS);
	struct fi_ioc operand = { &(uint64_t){ 1 }, 1 };
	struct fi_rma_ioc target = { at.addr, 1, at.key };
	struct fi_msg_atomic msg = { &operand, NULL, 1, p.a->peer, &target, 1, FI_UINT64, FI_SUM, NULL, 9 };

	CHECK_EQ(fi_atomicmsg(p.a->ep, &msg, FI_REMOTE_CQ_DATA), -FI_EINVAL);
	CHECK_EQ(fi_atomicmsg(p.a->ep, &msg, FI_TAGGED), -FI_EINVAL);
	CHECK_EQ(fetch_add(p.a, at, 1), 0);
}

/* fi_mr(3) lets a program without FI_MR_LOCAL pass anything, before libfabric 1.22. */
RDM_TEST(descriptor_of_other_memory_is_ignored)
{
	struct pair p = connected_pair(DEFAULTS);
	uint8_t *there = blank(LARGE), *other = blank(LARGE);
	struct window at = window_on(p.b, there, LARGE, REMOTE_ACCESS);
	struct fid_mr *closed = register_memory(p.a, other, LARGE, ANY_ACCESS);
	void *descs[] = { p.a->desc, fi_mr_desc(closed), (void *)0x7fff12345678, (void *)-1 };

	CLOSE(closed);
	EACH(desc, descs) {
		EACH(len, size_classes) {
			unsigned seed = *len + (desc - descs);
			uint8_t *out = filled(*len, seed), *in = blank(*len);

			OK(fi_write(p.a->ep, out, *len, *desc, p.a->peer, at.addr, at.key, out));
			OK(fi_read(p.a->ep, in, *len, *desc, p.a->peer, at.addr, at.key, in));
			succeeded(p.a, out);
			succeeded(p.a, in);
			CHECK_FILLED(in, *len, seed);
		}
		uint8_t *in = RECV(p.a, blank(2 * MIB), 2 * MIB, .desc = *desc);

		succeeded(p.b, SEND(p.b, filled(2 * MIB, 3), 2 * MIB, .desc = *desc));
		received(p.a, in, 2 * MIB, 3);
	}
}
