/* Hints that stock lets pass though it cannot meet them. The result says what is true. */
#include "core/common.h"

#define MANY (1ul << 40)

static struct fi_info *first(const struct fi_info *hints)
{
	return get_info(hints, NULL, NULL, 0);
}

TEST(hints_for_more_objects_than_there_are_get_the_true_numbers)
{
	for (enum fi_ep_type type = FI_EP_MSG; type <= FI_EP_DGRAM; type++) {
		if (type == FI_EP_DGRAM && !device_has(DEV_DATAGRAMS))
			break;
		struct fi_info *hints = hints_for(type, DEFAULTS);
		struct fi_domain_attr *asked = hints->domain_attr, *real = first(hints)->domain_attr;

		asked->cq_cnt = asked->ep_cnt = asked->tx_ctx_cnt = asked->rx_ctx_cnt = MANY;
		asked->max_ep_tx_ctx = asked->max_ep_rx_ctx = MANY;
		asked->max_ep_stx_ctx = asked->max_ep_srx_ctx = MANY;
		hints->ep_attr->tx_ctx_cnt = hints->ep_attr->rx_ctx_cnt = 2;
		struct fi_info *info = first(hints);
		struct fi_domain_attr *given = info->domain_attr;

		CHECK(given->cq_cnt == real->cq_cnt && given->ep_cnt == real->ep_cnt);
		CHECK(given->tx_ctx_cnt == real->ep_cnt && given->rx_ctx_cnt == real->ep_cnt);
		CHECK(given->max_ep_tx_ctx == 1 && given->max_ep_rx_ctx == 1);
		CHECK_EQ(given->max_ep_stx_ctx, real->max_ep_stx_ctx);
		CHECK_EQ(given->max_ep_srx_ctx, real->max_ep_srx_ctx);
		CHECK(info->ep_attr->tx_ctx_cnt == 1 && info->ep_attr->rx_ctx_cnt == 1);
		enabled_ep(open_side_on(info, DEFAULTS), info, NULL);
	}
}

TEST(hints_for_rma_order_count_only_with_rma, .tags = BASIC)
{
	struct fi_info *hints = hints_for(FI_EP_MSG, DEFAULTS);

	hints->ep_attr->max_order_war_size = 8;
	CHECK_EQ(first(hints)->ep_attr->max_order_war_size, 0);
	hints->caps |= FI_RMA;
	CHECK_EQ(getinfo_status(hints, NULL, NULL, 0), -FI_ENODATA);
}

TEST(hints_with_no_registration_mode_can_still_initiate_rma)
{
	struct fi_info *hints = hints_for(FI_EP_MSG, OPTS(.caps = FI_RMA, .mode = FI_LOCAL_MR));

	hints->domain_attr->mr_mode = 0;
	CHECK_EQ(first(hints)->caps & (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE),
		 FI_READ | FI_WRITE);
}

TEST(hints_may_name_the_other_connected_protocol, .tags = BASIC)
{
	struct fi_info *hints = hints_for(FI_EP_MSG, DEFAULTS);
	uint32_t own = first(hints)->ep_attr->protocol;

	hints->ep_attr->protocol = own == FI_PROTO_IWARP ? FI_PROTO_RDMA_CM_IB_RC : FI_PROTO_IWARP;
	CHECK_EQ(first(hints)->ep_attr->protocol, own);
}

TEST(hints_for_one_context_may_carry_the_others_capabilities)
{
	struct fi_info *hints = hints_for(FI_EP_MSG, DEFAULTS);

	hints->tx_attr->caps = FI_MSG | FI_MULTI_RECV | FI_DIRECTED_RECV;
	hints->rx_attr->caps = FI_MSG | FI_NAMED_RX_CTX;
	CHECK_EQ(first(hints)->caps & (FI_MULTI_RECV | FI_DIRECTED_RECV | FI_NAMED_RX_CTX), 0);
}

static struct fi_domain_attr *progress(uint32_t version, enum fi_progress control, enum fi_progress data)
{
	struct fi_info *hints = hints_for(FI_EP_MSG, DEFAULTS), *info;

	hints->domain_attr->control_progress = control;
	hints->domain_attr->data_progress = data;
	OK(fi_getinfo(version, NULL, NULL, 0, hints, &info));
	return own_info(info)->domain_attr;
}

TEST(hints_alone_make_control_progress_automatic)
{
	CHECK_EQ(progress(API_VERSION, 0, 0)->control_progress, FI_PROGRESS_MANUAL);
	CHECK_EQ(progress(API_VERSION, 0, 0)->data_progress, FI_PROGRESS_AUTO);
	CHECK_EQ(progress(API_VERSION, 0, FI_PROGRESS_AUTO)->control_progress, FI_PROGRESS_MANUAL);
	CHECK_EQ(progress(API_VERSION, FI_PROGRESS_AUTO, 0)->control_progress, FI_PROGRESS_AUTO);
	if (FI_MAJOR(fi_version()) < 2)
		return;
	/* From 2.0 one field speaks for both. */
	CHECK_EQ(progress(fi_version(), 0, 0)->data_progress, FI_PROGRESS_MANUAL);
	CHECK_EQ(progress(fi_version(), 0, FI_PROGRESS_AUTO)->control_progress, FI_PROGRESS_AUTO);
}
