/* How fi_getinfo matches hints: each is met, or nothing is offered. */
#include "core/common.h"

#define HUGE (1ul << 40)

#define DENIED(type, change)                                                 \
	do {                                                                 \
		struct fi_info *hints = hints_for(type, DEFAULTS);           \
		change;                                                      \
		note("%s", #change);                                         \
		CHECK_EQ(getinfo_status(hints, NULL, NULL, 0), -FI_ENODATA); \
	} while (0)

#define GRANTED(type, field, relation, value)                                          \
	do {                                                                           \
		struct fi_info *hints = hints_for(type, DEFAULTS);                     \
		hints->field = value;                                                  \
		note("%s = %s", #field, #value);                                       \
		CHECK_ORDER(get_info(hints, NULL, NULL, 0)->field, #relation, value); \
	} while (0)

TEST(hints_for_missing_capabilities_find_nothing)
{
	static const uint64_t missing[] = {
		FI_TAGGED,  FI_MULTI_RECV, FI_DIRECTED_RECV, FI_NAMED_RX_CTX, FI_HMEM,
		FI_TRIGGER, FI_COLLECTIVE, FI_SHARED_AV,     FI_RMA | FI_RMA_EVENT,
	};

	for (size_t i = 0; i < COUNT(missing); i++) {
		note("%s", fi_tostr(&missing[i], FI_TYPE_CAPS));
		DENIED(FI_EP_MSG, hints->caps |= missing[i]);
		DENIED(FI_EP_DGRAM, hints->caps |= missing[i]);
	}
	DENIED(FI_EP_DGRAM, hints->caps |= FI_RMA);
	DENIED(FI_EP_DGRAM, hints->caps |= FI_ATOMIC);
	DENIED(FI_EP_MSG, hints->caps |= FI_MULTICAST);
	DENIED(FI_EP_MSG, hints->tx_attr->caps = FI_TAGGED);
	DENIED(FI_EP_MSG, hints->rx_attr->caps = FI_TAGGED);
	DENIED(FI_EP_DGRAM, hints->caps |= FI_SOURCE_ERR);
}

TEST(hints_beyond_a_limit_find_nothing)
{
	FOR_EACH_TYPE(type) {
		DENIED(type, hints->tx_attr->size = HUGE);
		DENIED(type, hints->rx_attr->size = HUGE);
		DENIED(type, hints->tx_attr->iov_limit = HUGE);
		DENIED(type, hints->rx_attr->iov_limit = HUGE);
		DENIED(type, hints->tx_attr->inject_size = HUGE);
		DENIED(type, hints->tx_attr->rma_iov_limit = 2);
		DENIED(type, hints->ep_attr->max_msg_size = HUGE);
		DENIED(type, hints->domain_attr->cq_data_size = 8);
		DENIED(type, hints->domain_attr->mr_iov_limit = 2);
	}
}

TEST(hints_for_something_else_find_nothing)
{
	FOR_EACH_TYPE(type) {
		DENIED(type, hints->domain_attr->name = strdup("elsewhere"));
		DENIED(type, hints->fabric_attr->name = strdup("elsewhere"));
		DENIED(type, hints->addr_format = FI_ADDR_PSMX2);
		DENIED(type, hints->ep_attr->protocol = FI_PROTO_UDP);
		DENIED(type, hints->domain_attr->mr_mode = FI_MR_SCALABLE);
		DENIED(type, hints->domain_attr->mr_mode &= ~FI_MR_LOCAL);
		DENIED(type, hints->domain_attr->threading = 99);
	}
	DENIED(FI_EP_MSG, hints->addr_format = FI_ADDR_IB_UD);
	DENIED(FI_EP_MSG, hints->tx_attr->msg_order = FI_ORDER_WAR);
	DENIED(FI_EP_MSG, (hints->caps |= FI_RMA, hints->domain_attr->mr_mode = FI_MR_LOCAL));
}

TEST(hints_within_reach_are_met)
{
	FOR_EACH_TYPE(type) {
		GRANTED(type, tx_attr->size, >=, 1000);
		GRANTED(type, rx_attr->size, >=, 1000);
		GRANTED(type, tx_attr->inject_size, >=, 16);
		GRANTED(type, tx_attr->op_flags, ==, FI_COMPLETION);
		GRANTED(type, rx_attr->op_flags, ==, FI_COMPLETION);
		GRANTED(type, ep_attr->max_msg_size, >=, 256);
		if (device_has(DEV_SHARED_RECEIVES))
			GRANTED(type, ep_attr->rx_ctx_cnt, ==, FI_SHARED_CONTEXT);
		GRANTED(type, domain_attr->threading, ==, FI_THREAD_SAFE);
		GRANTED(type, domain_attr->threading, ==, FI_THREAD_DOMAIN);
		GRANTED(type, domain_attr->data_progress, ==, FI_PROGRESS_AUTO);
		GRANTED(type, domain_attr->resource_mgmt, ==, FI_RM_ENABLED);
		if (device_has(DEV_IMMEDIATE_DATA))
			GRANTED(type, domain_attr->cq_data_size, >=, 4);
	}
	if (!device_has(DEV_DATAGRAMS))
		return;
	GRANTED(FI_EP_DGRAM, domain_attr->av_type, ==, FI_AV_MAP);
	GRANTED(FI_EP_DGRAM, domain_attr->av_type, ==, FI_AV_TABLE);
	GRANTED(FI_EP_DGRAM, addr_format, ==, FI_ADDR_IB_UD);
}

TEST(hints_may_use_the_old_registration_mode)
{
	struct fi_info *old = hints_for(FI_EP_MSG, OPTS(.caps = FI_RMA, .mode = FI_LOCAL_MR)), *info;

	old->domain_attr->mr_mode = FI_MR_BASIC;
	info = get_info(old, NULL, NULL, 0);
	CHECK_EQ(info->domain_attr->mr_mode, FI_MR_BASIC);
	CHECK_FLAGS(info->mode, FI_LOCAL_MR);
	DENIED(FI_EP_MSG, hints->domain_attr->mr_mode = FI_MR_BASIC);
}

static uint64_t caps_for(enum fi_ep_type type, uint64_t caps)
{
	struct fi_info *hints = hints_for(type, DEFAULTS);

	hints->caps = caps;
	return get_info(hints, NULL, NULL, 0)->caps;
}

TEST(hints_enable_only_the_primary_capabilities_asked_for)
{
	const uint64_t rma = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
	const uint64_t chosen = FI_MSG | FI_RMA | FI_ATOMIC | FI_MULTICAST | FI_SEND | FI_RECV | rma;

	CHECK_EQ(caps_for(FI_EP_MSG, FI_MSG) & chosen, FI_MSG | FI_SEND | FI_RECV);
	CHECK_EQ(caps_for(FI_EP_MSG, FI_MSG | FI_SEND) & chosen, FI_MSG | FI_SEND);
	CHECK_EQ(caps_for(FI_EP_MSG, FI_RMA) & chosen, FI_RMA | rma);
	CHECK_EQ(caps_for(FI_EP_MSG, FI_RMA | FI_WRITE) & chosen, FI_RMA | FI_WRITE);
	CHECK_EQ(caps_for(type_of_row(1), FI_MSG | FI_RECV) & chosen, FI_MSG | FI_RECV);
	CHECK_FLAGS(caps_for(FI_EP_MSG, 0), FI_MSG | FI_RMA | rma);
}

TEST(hints_turn_source_reporting_on_only_when_asked, .needs = DEV_DATAGRAMS)
{
	const uint64_t both = FI_SOURCE | FI_SOURCE_ERR;

	CHECK_EQ(caps_for(FI_EP_DGRAM, FI_MSG) & both, 0);
	CHECK_EQ(caps_for(FI_EP_DGRAM, FI_MSG | FI_SOURCE) & both, FI_SOURCE);
	CHECK_EQ(caps_for(FI_EP_DGRAM, FI_MSG | both) & both, both);
	CHECK_EQ(caps_for(FI_EP_MSG, FI_MSG | FI_SOURCE) & both, FI_SOURCE);
	/* It turns ordinary receives into error entries, so it is never a default. */
	CHECK_EQ(caps_for(FI_EP_DGRAM, 0) & FI_SOURCE_ERR, 0);
}

TEST(hints_modes_are_cleared_unless_used, .needs = DEV_DATAGRAMS)
{
	const uint64_t offered = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV | FI_MSG_PREFIX;
	struct fi_info *hints = hints_for(FI_EP_MSG, OPTS(.mode = offered)), *info;

	CHECK_EQ(get_info(hints, NULL, NULL, 0)->mode & offered, 0);

	hints = hints_for(FI_EP_DGRAM, OPTS(.mode = offered));
	info = get_info(hints, NULL, NULL, 0);
	CHECK_EQ(info->mode & offered, FI_MSG_PREFIX);
	CHECK_EQ(info->rx_attr->mode & offered, FI_MSG_PREFIX);
	CHECK_EQ(info->tx_attr->mode & offered, 0);
	CHECK_EQ(info->ep_attr->msg_prefix_size, 40);

	hints->mode = 0;
	info = get_info(hints, NULL, NULL, 0);
	CHECK_EQ(info->mode | info->tx_attr->mode | info->rx_attr->mode, 0);
	CHECK_EQ(info->ep_attr->msg_prefix_size, 0);
}

TEST(hints_may_be_an_earlier_result)
{
	FOR_EACH_TYPE(type) {
		struct fi_info *first = get_info(hints_for(type, DEFAULTS), NULL, NULL, 0);
		struct fi_info *again = get_info(first, NULL, NULL, 0);

		CHECK_STR(again->domain_attr->name, first->domain_attr->name);
		CHECK_EQ(again->caps, first->caps);
		CHECK_EQ(again->src_addrlen, first->src_addrlen);
		CHECK_MEM(again->src_addr, first->src_addr, first->src_addrlen);
	}
}

TEST(hints_may_lack_attribute_structures, .needs = DEV_DATAGRAMS)
{
	struct fi_ep_attr datagrams = { .type = FI_EP_DGRAM };
	struct fi_info hints = { .caps = FI_MSG, .mode = ~0ull, .ep_attr = &datagrams };

	CHECK_EQ(get_info(&hints, NULL, NULL, 0)->ep_attr->type, FI_EP_DGRAM);
}

TEST(hints_of_a_modifier_alone_imply_only_its_capability)
{
	struct fi_info *hints = hints_for(FI_EP_MSG, DEFAULTS);
	const uint64_t primary = FI_MSG | FI_RMA | FI_SEND | FI_RECV | FI_READ | FI_WRITE;

	hints->caps = FI_RECV;
	CHECK_EQ(get_info(hints, NULL, NULL, 0)->caps & primary, FI_MSG | FI_RECV);
	hints->caps = FI_READ;
	CHECK_EQ(get_info(hints, NULL, NULL, 0)->caps & primary, FI_RMA | FI_READ);
}

static void inject_1000(struct fi_info *hints)
{
	hints->tx_attr->inject_size = 1000;
}

TEST_BOTH(hints_may_ask_for_more_than_the_default_inject_size)
{
	struct pair p = open_pair(OPTS(.tune = inject_1000));
	uint8_t data[1000];

	fill(data, sizeof(data), 1);
	post_recv(p.b, 0, sizeof(data), CTX(1));
	OK(fi_inject(p.a->ep, data, sizeof(data), p.a->peer));
	memset(data, 0, sizeof(data));
	CHECK_EQ(expect_completion(p.b->rxcq, CTX(1)).len, sizeof(data));
	CHECK_FILLED(p.b->buf, sizeof(data), 1);
}

TEST(hints_take_a_service_with_spaces_or_empty)
{
	struct fi_info *hints = hints_for(FI_EP_MSG, DEFAULTS);

	CHECK_EQ(port_of(get_info(hints, test_addr(), " 7000 ", FI_SOURCE)->src_addr), 7000);
	CHECK_EQ(port_of(get_info(hints, test_addr(), "", FI_SOURCE)->src_addr), 0);
}
