/* Asks raw verbs, or the simulated NIC's profile, what the device lacks. */
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "harness.h"

#define IWARP_LACKS                                                                    \
	(DEV_DATAGRAMS | DEV_MULTICAST | DEV_RNR_RETRY | DEV_IMMEDIATE_DATA |          \
	 DEV_ACKNOWLEDGEMENTS | DEV_LAST_WQE_EVENT | DEV_IB_TRANSPORT)

static const struct rule {
	enum ability ability;
	const char *profile; /* the simulated NIC's switch that takes it away */
	const char *reason;
} rules[] = {
	{ DEV_DATAGRAMS, "no-ud", "the device gives programs no UD queue pairs" },
	{ DEV_MULTICAST, "no-multicast", "the device has no multicast groups" },
	{ DEV_RNR_RETRY, "iwarp", "iWARP ends a connection when a send finds no receive" },
	{ DEV_IMMEDIATE_DATA, "iwarp", "iWARP sends carry no immediate data" },
	{ DEV_SHARED_RECEIVES, "no-srq", "the device has no shared receive queues" },
	{ DEV_ATOMICS, "no-atomics", "the device has no atomic operations" },
	{ DEV_ACKNOWLEDGEMENTS, "iwarp", "iWARP completes a send or a write once TCP has it" },
	{ DEV_LAST_WQE_EVENT, "no-last-wqe", "the device raises no last-WQE event" },
	{ DEV_RESIZE_CQ, "no-resize", "the device cannot resize a CQ" },
	{ DEV_READ_VECTORS, "one-read-sge", "a read on this device fills one buffer" },
	{ DEV_IB_TRANSPORT, "iwarp", "iWARP runs over TCP, not the InfiniBand transport" },
	{ DEV_IPV6, "", "the device's interface has no global IPv6 address" },
	{ DEV_CLOSED_NETWORK, "", "the case would reach beyond this machine" },
};

/* Shared with the process that probes. */
static struct {
	unsigned lacks;
	char name[IBV_SYSFS_NAME_MAX];
} *kernel_device;

static unsigned lacks_of(struct ibv_context *context)
{
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 16, NULL, NULL, 0);
	struct ibv_qp_init_attr ud = {
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_UD
	};
	struct ibv_device_attr attr;

	CHECK(pd && cq);
	OK(ibv_query_device(context, &attr));
	return (context->device->transport_type == IBV_TRANSPORT_IWARP ? IWARP_LACKS : 0) |
	       (ibv_create_qp(pd, &ud) ? 0 : DEV_DATAGRAMS | DEV_MULTICAST) |
	       (attr.max_mcast_grp ? 0 : DEV_MULTICAST) |
	       (ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1, 0 } }) ? 0 : DEV_SHARED_RECEIVES) |
	       (attr.atomic_cap != IBV_ATOMIC_NONE ? 0 : DEV_ATOMICS) |
	       (attr.max_sge_rd != 1 ? 0 : DEV_READ_VECTORS) |
	       (ibv_resize_cq(cq, 2 * cq->cqe) ? DEV_RESIZE_CQ : 0);
}

static void probe(void)
{
	struct rdma_addrinfo *address, passive = { .ai_flags = RAI_PASSIVE };
	struct rdma_cm_id *id;

	if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) ||
	    rdma_getaddrinfo(test_addr(), NULL, &passive, &address) ||
	    rdma_bind_addr(id, address->ai_src_addr) || !id->verbs) {
		fprintf(stderr, "No RDMA device has the address %s (RUSTVERBS_TEST_ADDR).\n", test_addr());
		_exit(1);
	}
	strcpy(kernel_device->name, ibv_get_device_name(id->verbs->device));
	kernel_device->lacks = lacks_of(id->verbs);
	if (!*(getenv("RUSTVERBS_TEST_ADDR6") ?: ""))
		kernel_device->lacks |= DEV_IPV6;
	if (!getenv("RUSTVERBS_GUEST"))
		kernel_device->lacks |= DEV_CLOSED_NETWORK;
	_exit(0);
}

void probe_device(void)
{
	int status;

	kernel_device = mmap(NULL, sizeof(*kernel_device), PROT_READ | PROT_WRITE,
			     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK_NE(kernel_device, MAP_FAILED);
	if (!fork())
		probe();
	if (wait(&status) < 0 || status)
		exit(1);
}

static const struct rule *first_lack(unsigned abilities)
{
	for (const struct rule *rule = rules; rule < rules + COUNT(rules); rule++)
		if (abilities & rule->ability &&
		    (on_sim() ? has_profile(rule->profile) : kernel_device->lacks & rule->ability))
			return rule;
	return NULL;
}

bool device_has(unsigned abilities)
{
	return !first_lack(abilities);
}

bool on_iwarp(void)
{
	return !device_has(DEV_IB_TRANSPORT);
}

const char *test_device(void)
{
	return on_sim() ? SIMNIC_DEVICE : kernel_device->name;
}

void require(unsigned abilities)
{
	/* The switches hear of every join. */
	const struct rule *lack = first_lack(abilities | (abilities & DEV_MULTICAST ? DEV_CLOSED_NETWORK : 0));

	if (!lack)
		return;
	note(SKIP_MARK "%s", lack->reason);
	/* The runner gave the case a process group of its own. */
	kill(0, SIGKILL);
	for (;;)
		pause();
}
