/* The RDM requests of MPI libraries, RPC layers and one-sided runtimes, and what each gets. */
#include "core/common.h"

#define MR_TARGET (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define ONE_SIDED (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define COMM (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define ATOMIC_ORDERS \
	(FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)
#define MPICH_MODES (FI_CONTEXT2 | FI_ASYNC_IOV | FI_RX_CQ_DATA)
#define MPICH_CAPS (FI_MSG | FI_TAGGED | FI_RMA | FI_MULTI_RECV | FI_SEND | FI_RECV | ONE_SIDED | COMM)
#define DELIVERED (FI_COMPLETION | FI_DELIVERY_COMPLETE)

struct request {
	const char *who;
	uint32_t version; /* or the library's, if that is older or this is 0 */
	uint64_t caps, mode, order, op_flags;
	int mr_mode;
	enum fi_threading threading;
	enum fi_progress control, data;
	enum fi_av_type av;
	size_t cq_data, inject;
	bool no_context; /* it does not offer FI_CONTEXT */
	bool only_here;  /* rxm refuses it */
};

static const struct request requests[] = {
	{ "MPICH", .caps = MPICH_CAPS, .mode = MPICH_MODES, .mr_mode = MR_TARGET | FI_MR_ENDPOINT,
	  .order = FI_ORDER_SAS, .op_flags = DELIVERED, .threading = FI_THREAD_DOMAIN,
	  .control = FI_PROGRESS_MANUAL, .data = FI_PROGRESS_MANUAL, .cq_data = 4 },
	{ "Intel MPI", FI_VERSION(1, 5), .caps = MPICH_CAPS, .mode = MPICH_MODES, .mr_mode = MR_TARGET,
	  .order = FI_ORDER_SAS, .op_flags = DELIVERED, .threading = FI_THREAD_DOMAIN, .av = FI_AV_MAP },
	{ "Open MPI's MTL", FI_VERSION(1, 18), .caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | COMM,
	  .mode = FI_CONTEXT2, .mr_mode = FI_MR_ALLOCATED, .order = FI_ORDER_SAS,
	  .op_flags = FI_COMPLETION, .threading = FI_THREAD_DOMAIN, .av = FI_AV_MAP, .cq_data = 4 },
	{ "Open MPI 4's MTL", FI_VERSION(1, 5), .caps = FI_TAGGED | FI_DIRECTED_RECV | COMM,
	  .order = FI_ORDER_SAS, .op_flags = FI_COMPLETION, .threading = FI_THREAD_SAFE },
	{ "Open MPI's BTL", FI_VERSION(1, 9), .caps = FI_RMA | FI_ATOMIC, .mode = FI_CONTEXT2,
	  .mr_mode = MR_TARGET | FI_MR_ENDPOINT, .op_flags = DELIVERED, .threading = FI_THREAD_DOMAIN },
	{ "Mercury", FI_VERSION(1, 13),
	  .caps = FI_MSG | FI_TAGGED | FI_RMA | FI_DIRECTED_RECV | FI_MULTI_RECV, .mode = FI_ASYNC_IOV,
	  .mr_mode = MR_TARGET | FI_MR_LOCAL | FI_MR_ENDPOINT, .op_flags = FI_INJECT_COMPLETE,
	  .threading = FI_THREAD_SAFE, .data = FI_PROGRESS_MANUAL, .cq_data = 4 },
	{ "ADIOS2", FI_VERSION(1, 5), .caps = FI_MSG | FI_RMA,
	  .mode = MPICH_MODES | FI_MSG_PREFIX | FI_LOCAL_MR, .mr_mode = FI_MR_BASIC,
	  .threading = FI_THREAD_SAFE, .control = FI_PROGRESS_AUTO },
	{ "ADIOS2, second try", FI_VERSION(1, 5), .caps = FI_MSG | FI_RMA,
	  .mode = MPICH_MODES | FI_MSG_PREFIX | FI_LOCAL_MR, .mr_mode = MR_TARGET | FI_MR_LOCAL,
	  .threading = FI_THREAD_SAFE, .control = FI_PROGRESS_AUTO },
	{ "Sandia OpenSHMEM", FI_VERSION(1, 5), .caps = FI_RMA | FI_ATOMIC, .mr_mode = MR_TARGET,
	  .op_flags = FI_DELIVERY_COMPLETE, .threading = FI_THREAD_DOMAIN, .data = FI_PROGRESS_AUTO,
	  .inject = 16, .no_context = true },
	{ "Chapel, fenced", .caps = FI_MSG | FI_MULTI_RECV | FI_RMA | FI_ATOMIC | FI_FENCE,
	  .mr_mode = MR_TARGET | FI_MR_LOCAL, .threading = FI_THREAD_DOMAIN, .only_here = true,
	  .order = FI_ORDER_ATOMIC_WAW | FI_ORDER_RMA_WAW | FI_ORDER_SAS },
	{ "Chapel, ordered", .caps = FI_MSG | FI_MULTI_RECV | FI_RMA, .mr_mode = MR_TARGET | FI_MR_LOCAL,
	  .order = FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_SAW | FI_ORDER_SAS },
	{ "Chapel, delivered", .caps = FI_MSG | FI_MULTI_RECV | FI_RMA, .mr_mode = MR_TARGET,
	  .order = FI_ORDER_SAS, .op_flags = DELIVERED },
	{ "GASNet's RMA", .caps = FI_RMA, .mr_mode = MR_TARGET, .op_flags = FI_DELIVERY_COMPLETE,
	  .no_context = true },
	{ "GASNet's messages", .caps = FI_MSG | FI_MULTI_RECV, .mr_mode = MR_TARGET,
	  .op_flags = FI_INJECT_COMPLETE },
	{ "LCI", .caps = FI_MSG | FI_RMA, .mr_mode = MR_TARGET | FI_MR_LOCAL,
	  .threading = FI_THREAD_SAFE, .cq_data = 4, .inject = 64, .no_context = true },
	{ "aws-ofi-nccl", .caps = FI_TAGGED | FI_MSG, .mr_mode = MR_TARGET | FI_MR_LOCAL,
	  .order = FI_ORDER_SAS, .threading = FI_THREAD_SAFE },
};

static struct fi_info *hints_of(const struct request *request, const char *provider)
{
	struct fi_info *hints = hints_for(FI_EP_RDM, OPTS(.provider = provider));

	note("%s", request->who);
	hints->caps = request->caps;
	hints->mode = request->mode | (request->no_context ? 0 : FI_CONTEXT);
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = request->order;
	hints->tx_attr->op_flags = request->op_flags;
	hints->tx_attr->inject_size = request->inject;
	hints->domain_attr->mr_mode = request->mr_mode;
	hints->domain_attr->threading = request->threading;
	hints->domain_attr->control_progress = request->control;
	hints->domain_attr->data_progress = request->data;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->av_type = request->av;
	hints->domain_attr->cq_data_size = request->cq_data;
	return hints;
}

/* NULL if there is none. */
static struct fi_info *answer(uint32_t version, const struct fi_info *hints)
{
	struct fi_info *info;

	if (!version || version > fi_version())
		version = fi_version();
	return fi_getinfo(version, NULL, NULL, 0, hints, &info) ? NULL : own_info(info);
}

static bool writes_with_data(const struct request *request)
{
	return request->cq_data && request->caps & FI_RMA;
}

static void check_met(const struct request *request, const struct fi_info *hints, struct fi_info *info)
{
	const struct fi_domain_attr *domain = info->domain_attr;

	CHECK_STR(info->fabric_attr->prov_name, provider_name());
	CHECK_EQ(info->ep_attr->protocol, FI_PROTO_RXM);
	CHECK_FLAGS(info->caps, request->caps);
	CHECK_EQ(info->caps & (FI_ATOMIC | FI_DIRECTED_RECV | FI_SOURCE | FI_FENCE) & ~request->caps, 0);
	CHECK_EQ((info->mode | info->tx_attr->mode | info->rx_attr->mode) & ~(hints->mode & FI_LOCAL_MR), 0);
	CHECK_EQ(domain->mr_mode, request->mr_mode & ~FI_MR_ENDPOINT);
	CHECK_FLAGS(info->tx_attr->msg_order & info->rx_attr->msg_order, request->order);
	CHECK_EQ(info->tx_attr->op_flags, request->op_flags);
	CHECK_GE(info->tx_attr->inject_size, request->inject);
	CHECK_GE(domain->cq_data_size, request->cq_data);
	CHECK_EQ(domain->threading, request->threading ? request->threading : FI_THREAD_SAFE);
	CHECK_EQ(domain->data_progress, request->data ? request->data : FI_PROGRESS_MANUAL);
	CHECK_EQ(domain->control_progress, request->control ? request->control : FI_PROGRESS_AUTO);
	CHECK(info->ep_attr->mem_tag_format >> 63);
	CHECK(info->src_addr && info->nic->link_attr && info->nic->bus_attr);
}

TEST(consumers_get_the_native_endpoint)
{
	for (const struct request *request = requests; request < requests + COUNT(requests); request++) {
		struct fi_info *hints = hints_of(request, NULL), *info = answer(request->version, hints);

		if (writes_with_data(request) && !device_has(DEV_IMMEDIATE_DATA)) {
			CHECK_EQ(info, NULL);
			continue;
		}
		CHECK(info);
		check_met(request, hints, info);
		enabled_ep(open_side_on(info, OPTS(.format = FI_CQ_FORMAT_TAGGED)), info, NULL);
		close_all();
	}
}

TEST(consumers_that_name_rxm_get_rxm, .needs = DEV_IMMEDIATE_DATA)
{
	for (const struct request *request = requests; request < requests + COUNT(requests); request++) {
		struct fi_info *info = answer(request->version, hints_of(request, "rustverbs;ofi_rxm"));

		CHECK_EQ(!info, request->only_here);
		if (info)
			CHECK_STR(info->fabric_attr->prov_name, "rustverbs;ofi_rxm");
	}
}

/* Mercury and GASNet have this name built in. */
TEST(consumers_of_stocks_name_get_rxm_in_its_place, .env = { "FI_PROVIDER", "FI_RUSTVERBS_REPLACE_VERBS=1" })
{
	struct fi_info *hints = hints_for(FI_EP_RDM, OPTS(.provider = "verbs;ofi_rxm", .caps = FI_TAGGED));

	hints->addr_format = FI_SOCKADDR_IN;
	hints->ep_attr->protocol = FI_PROTO_RXM;
	CHECK_STR(get_info(hints, NULL, NULL, 0)->fabric_attr->prov_name, "verbs;ofi_rxm");
}

/* MPICH's ranks each copy this result, and must agree with those that run on rxm. */
TEST(consumers_with_no_hints_see_what_rxm_shows)
{
	const uint32_t versions[] = { FI_VERSION(0, 0), FI_VERSION(1, 5), fi_version() };
	struct fi_info *rxm = get_info(hints_for(FI_EP_RDM, OPTS(.provider = "rustverbs;ofi_rxm")), NULL, NULL, 0);
	struct fi_info *info;

	for (size_t i = 0; i < COUNT(versions); i++) {
		OK(fi_getinfo(versions[i], NULL, NULL, 0, NULL, &info));
		own_info(info);
		CHECK_STR(info->fabric_attr->prov_name, provider_name());
		CHECK_EQ(info->caps, MPICH_CAPS);
		CHECK_EQ(info->mode, 0);
		CHECK_EQ(info->domain_attr->mr_mode, i ? MR_TARGET : FI_MR_BASIC);
		CHECK_EQ(info->domain_attr->cq_data_size, rxm->domain_attr->cq_data_size);
		CHECK_EQ(info->tx_attr->msg_order, rxm->tx_attr->msg_order);
		CHECK_EQ(info->ep_attr->max_msg_size, rxm->ep_attr->max_msg_size);
		CHECK_EQ(info->ep_attr->max_order_waw_size, rxm->ep_attr->max_order_waw_size);
		CHECK(info->tx_attr->inject_size == 192 && info->tx_attr->iov_limit == 4);
		CHECK_STR(info->domain_attr->name, rxm->domain_attr->name);
		CHECK_STR(info->fabric_attr->name, rxm->fabric_attr->name);
	}
	/* Its first try is refused, as by rxm, and the second is made of this result. */
	struct fi_info *hints = hints_of(&requests[0], NULL);

	hints->domain_attr->cq_data_size = info->domain_attr->cq_data_size;
	hints->tx_attr->msg_order = FI_ORDER_SAS | ATOMIC_ORDERS;
	CHECK_EQ(answer(0, hints), NULL);
	hints->tx_attr->msg_order = info->tx_attr->msg_order;
	hints->domain_attr->mr_mode = info->domain_attr->mr_mode;
	CHECK(answer(0, hints));
}

TEST(consumers_are_refused_what_the_endpoint_lacks)
{
	const struct request lacking[] = {
		{ "Open MPI's first try", .caps = FI_TAGGED | FI_HMEM, .mr_mode = FI_MR_HMEM | FI_MR_ALLOCATED },
		{ "OpenSHMEM by default", .caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT, .mr_mode = MR_TARGET },
		{ "scalable registration", .caps = FI_RMA },
		{ "collectives", .caps = FI_MSG | FI_COLLECTIVE, .mr_mode = MR_TARGET },
		{ "atomics in order with writes", .caps = FI_RMA | FI_ATOMIC, .mr_mode = MR_TARGET,
		  .order = FI_ORDER_WAW },
		{ "64 bits of data", .caps = FI_TAGGED, .cq_data = 8 },
		{ "an inject beyond a packet", .caps = FI_TAGGED, .inject = 16385 },
	};

	for (size_t i = 0; i < COUNT(lacking); i++)
		CHECK_EQ(answer(0, hints_of(&lacking[i], NULL)), NULL);
	struct fi_info *hints = hints_for(FI_EP_RDM, DEFAULTS);

	hints->ep_attr->tx_ctx_cnt = 2;
	CHECK_EQ(answer(0, hints), NULL);
}

TEST(consumers_may_be_loose_with_a_result)
{
	struct fi_info *hints = hints_for(FI_EP_RDM, OPTS(.caps = FI_RMA | FI_ATOMIC));

	hints->domain_attr->mr_mode = MR_TARGET;
	struct fi_info *info = get_info(hints, NULL, NULL, 0);

	/* ADIOS2 */
	info->domain_attr->mr_mode |= FI_MR_LOCAL;
	struct side *side = open_side_on(info, DEFAULTS);

	/* The second of Open MPI's two parts */
	hints->fabric_attr->fabric = side->fabric;
	hints->domain_attr->domain = side->domain;
	CHECK_EQ(get_info(hints, NULL, NULL, 0)->domain_attr->domain, side->domain);

	/* OpenSHMEM's contexts */
	info->caps = FI_RMA | FI_WRITE | FI_READ | FI_ATOMIC | FI_RECV;
	info->tx_attr->caps = info->caps;
	info->rx_attr->caps = FI_RECV;
	info->mode = info->tx_attr->mode = info->rx_attr->mode = 0;
	enabled_ep(side, info, NULL);

	/* Chapel does without these on this answer alone. */
	CHECK_EQ(fi_poll_open(side->domain, &(struct fi_poll_attr){ 0 }, &(struct fid_poll *){ 0 }), -FI_ENOSYS);
	CHECK_EQ(fi_wait_open(side->fabric, &(struct fi_wait_attr){ 0 }, &(struct fid_wait *){ 0 }), -FI_ENOSYS);
}

TEST(consumers_that_serve_a_port_get_an_address_that_peers_can_use)
{
	const char *nodes[] = { NULL, "*", "0.0.0.0" };

	for (size_t i = 0; i < COUNT(nodes); i++) {
		struct fi_info *info = get_info(hints_for(FI_EP_RDM, DEFAULTS), nodes[i], "7003", FI_SOURCE);

		CHECK_STR(ip_of(info->src_addr), test_addr());
		CHECK_EQ(port_of(info->src_addr), 7003);
	}
}

static bool is_ours(const struct fi_info *info)
{
	return strstr(info->fabric_attr->prov_name, "rustverbs");
}

static int mpich_score(const struct fi_info *info)
{
	const uint64_t required = FI_MSG | FI_MULTI_RECV;

	if ((info->caps & required) != required || info->ep_attr->type != FI_EP_RDM)
		return 0;
	return 1 + (info->domain_attr->cq_data_size >= 4) + !!(info->caps & FI_TAGGED) +
	       !!(info->caps & FI_RMA) + !!(info->caps & FI_HMEM) +
	       (info->caps & FI_ATOMIC && (info->tx_attr->msg_order & ATOMIC_ORDERS) == ATOMIC_ORDERS);
}

/* Programs take the first result that they can use, or the first with the best score. */
TEST(consumers_choose_as_before_if_it_is_only_installed, .env = { "FI_PROVIDER" })
{
	struct fi_info *best = get_info(NULL, NULL, NULL, 0);
	int best_of_others = 0, best_of_ours = 0;

	for (struct fi_info *info = best; info; info = info->next) {
		int *score = is_ours(info) ? &best_of_ours : &best_of_others;

		if (mpich_score(info) > *score && !strstr(info->fabric_attr->prov_name, "sockets"))
			*score = mpich_score(info);
	}
	CHECK(!is_ours(best) && best_of_ours && best_of_ours <= best_of_others);
	for (const struct request *request = requests; request < requests + COUNT(requests); request++) {
		struct fi_info *info = answer(request->version, hints_of(request, NULL));

		if (info && is_ours(info))
			for (; info; info = info->next)
				CHECK(is_ours(info));
	}
}
