/* What the device under test can do by its nature, found out without asking the provider. */
#pragma once

#include <stdbool.h>

enum ability {
	DEV_DATAGRAMS = 1 << 0,
	DEV_MULTICAST = 1 << 1,
	DEV_RNR_RETRY = 1 << 2,      /* a send waits for a receive that is posted late */
	DEV_IMMEDIATE_DATA = 1 << 3, /* FI_REMOTE_CQ_DATA on MSG and DGRAM endpoints */
	DEV_SHARED_RECEIVES = 1 << 4,
	DEV_ATOMICS = 1 << 5,
	DEV_ACKNOWLEDGEMENTS = 1 << 6, /* a plain send or write fails if the peer refuses it */
	DEV_LAST_WQE_EVENT = 1 << 7,
	DEV_RESIZE_CQ = 1 << 8,
	DEV_READ_VECTORS = 1 << 9, /* one read scatters into several buffers */
	DEV_IB_TRANSPORT = 1 << 10, /* InfiniBand or RoCE: GIDs, QP attributes, their CM */
	DEV_IPV6 = 1 << 11,
	DEV_CLOSED_NETWORK = 1 << 12, /* no packet can leave the rig, whatever its address */
};

/* Whether the device has every one of these. */
bool device_has(unsigned abilities);
bool on_iwarp(void);
/* "sim0", "rxe0", "siw0" or a real NIC's name. */
const char *test_device(void);

/*
 * Ends the case, and its peers, as skipped unless the device has every one of these. The
 * runner calls it for a case's .needs, and the fixture for datagrams and shared receives.
 */
void require(unsigned abilities);
#define SKIP_MARK "skipped, since "

/* For the runner: examines the kernel device that has test_addr(), in a process of its own. */
void probe_device(void);
