/* The size options of later libfabric releases, and the length of a write with data. */

#include "rdm.h"

enum { MAX_MSG = 12, MAX_TAGGED, MAX_RMA, MAX_ATOMIC, INJECT_MSG, INJECT_TAGGED, INJECT_RMA, INJECT_ATOMIC };

static size_t size_option(struct fid_ep *ep, int name)
{
	size_t value, len = sizeof(value);

	OK(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, name, &value, &len));
	return value;
}

RDM_TEST(size_options_give_the_limits_and_can_be_lowered)
{
	struct side *side = open_rdm(DEFAULTS);
	size_t inject = side->info->tx_attr->inject_size, lower = 8, higher = inject + 1;
	struct fid_ep *ep;

	OK(fi_endpoint(side->domain, side->info, &ep, NULL));
	for (int name = MAX_MSG; name <= MAX_RMA; name++)
		CHECK_EQ(size_option(ep, name), side->info->ep_attr->max_msg_size);
	CHECK_EQ(size_option(ep, MAX_ATOMIC), 16384 - 96);
	for (int name = INJECT_MSG; name <= INJECT_ATOMIC; name++) {
		CHECK_EQ(size_option(ep, name), inject);
		CHECK_EQ(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, name, &higher, sizeof(higher)), -FI_EINVAL);
		OK(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, name, &lower, sizeof(lower)));
		CHECK_EQ(size_option(ep, name), lower);
	}
	CHECK_EQ(fi_setopt(&side->ep->fid, FI_OPT_ENDPOINT, MAX_MSG, &lower, sizeof(lower)), -FI_EOPBADSTATE);
	OK(fi_close(&ep->fid));
}

RDM_TEST(write_with_data_from_an_unregistered_buffer_has_its_whole_length, .needs = DEV_IMMEDIATE_DATA)
{
	struct pair p = rdm_pair(DEFAULTS);

	EACH(len, size_classes) {
		uint8_t *target = blank(*len + 1), *out = filled(*len, 1);
		struct window at = window_on(p.b, target, *len + 1, FI_REMOTE_WRITE);

		POSTED(fi_writedata(p.a->ep, out, *len, NULL, 7, p.a->peer, at.addr, at.key, out));
		CHECK_EQ(succeeded(p.b, NULL).entry.len, *len);
		CHECK_FILLED(target, *len, 1);
		succeeded(p.a, out);
	}
}
