/* Settings as people type them, and text that must stay on its line. */
#include "traffic.h"

static struct fi_info *offer(void)
{
	return get_info(hints_for(FI_EP_MSG, DEFAULTS), NULL, NULL, 0);
}

static int warnings(void)
{
	return LOG_LINES("rustverbs: warning");
}

TEST(text_of_a_setting_gets_its_plain_meaning,
     .env = { "FI_RUSTVERBS_TX_SIZE=1k", "FI_VERBS_RX_SIZE= 2 KiB\r", "FI_RUSTVERBS_TX_IOV_LIMIT=\"3\"",
	      "FI_RUSTVERBS_RX_IOV_LIMIT=", "FI_VERBS_RX_IOV_LIMIT=+2", "FI_VERBS_DGRAM_USE_NAME_SERVER=N\r" })
{
	struct fi_info *info = offer();

	CHECK_EQ(info->tx_attr->size, 1024);
	CHECK_EQ(info->rx_attr->size, 2048);
	CHECK_EQ(info->tx_attr->iov_limit, has_profile("one-sge") ? 1 : 3);
	CHECK_EQ(info->rx_attr->iov_limit, has_profile("one-sge") ? 1 : 2);
	CHECK_EQ(warnings(), 0);
	open_dgram(OPTS(.service = "7001"));
	CHECK(!listens_on(name_server_port()));
}

TEST(text_y_replaces_verbs, .env = { "FI_PROVIDER=verbs", "FI_RUSTVERBS_REPLACE_VERBS=y" })
{
	void *ops;

	OK(fi_open_ops(&open_side(FI_EP_MSG, OPTS(.provider = "verbs"))->rxcq->fid,
		       "rustverbs_cq_ops_1", 0, &ops, NULL));
}

TEST(text_without_a_meaning_gets_one_line_at_any_log_level)
{
	static const char *const variables[] = {
		"FI_RUSTVERBS_TX_SIZE", "FI_VERBS_RX_SIZE", "FI_VERBS_TX_IOV_LIMIT", "FI_VERBS_RX_IOV_LIMIT",
		"FI_VERBS_INLINE_SIZE", "FI_VERBS_MIN_RNR_TIMER", "FI_VERBS_GID_IDX", "FI_VERBS_USE_ODP",
		"FI_VERBS_USE_DMABUF", "FI_RUSTVERBS_DGRAM_USE_NAME_SERVER", "FI_RUSTVERBS_REPLACE_VERBS",
		"FI_RUSTVERBS_DGRAM_NAME_SERVER_PORT", "FI_OFI_RXM_BUFFER_SIZE",
	};

	OK(unsetenv("FI_LOG_LEVEL"));
	for (size_t i = 0; i < COUNT(variables); i++)
		OK(setenv(variables[i], "4\nor so", 1));
	offer();
	offer();
	for (size_t i = 0; i < COUNT(variables); i++)
		CHECK_EQ(LOG_LINES("rustverbs: warning", text("%s=", variables[i]), "or so", "takes"), 1);
	CHECK_EQ(warnings(), COUNT(variables));
}

static const char *filter, *value;

static void ask_for_offers(struct peer parent)
{
	OK(setenv(filter, value, 1));
	tell(parent, &(bool){ !getinfo_status(hints_for(FI_EP_MSG, DEFAULTS), NULL, NULL, 0) }, 1);
}

static bool offers_under(const char *format, const char *name)
{
	bool offers;

	value = text(format, name);
	note("%s=%s", filter, value);
	struct peer child = spawn(ask_for_offers);

	hear(child, &offers, 1);
	join(child);
	return offers;
}

TEST(text_never_widens_a_filter, .tags = SIM | HEAVY)
{
	static const char *const filters[][2] = { { "FI_VERBS_DEVICE_NAME", SIMNIC_DEVICE },
						  { "FI_RUSTVERBS_IFACE", SIMNIC_NETDEV } };

	for (size_t i = 0; i < COUNT(filters); i++) {
		filter = filters[i][0];
		const char *name = filters[i][1];
		int before = warnings();

		CHECK(!offers_under("absent0 absent1", name));
		CHECK(offers_under("absent0 %s\r", name));
		CHECK(offers_under("'absent0;%s*'", name));
		CHECK_EQ(warnings(), before);
		CHECK(!offers_under(",", name));
		CHECK(!offers_under("^%s", name));
		CHECK_EQ(warnings(), before + 2);
	}
}

static void check_no_forged_line(void)
{
	const char *log = log_text();

	for (const char *at = log; (at = strstr(at, "forged")); at++)
		CHECK(at > log && !strchr("\n\r", at[-1]));
}

/* FI_NUMERICHOST, or a service that is no number, keeps each of these from any resolver. */
TEST(text_of_a_program_stays_on_its_line, .env = { "FI_LOG_LEVEL=info" })
{
	struct side *side = open_side(FI_EP_MSG, OPTS(.av = true));
	struct fi_info *info = own_info(fi_dupinfo(side->info));
	struct fid_domain *domain;
	fi_addr_t addrs[2];

	REFUSED(getinfo_status(hints_for(FI_EP_MSG, DEFAULTS), "a\nforged", NULL, FI_NUMERICHOST));
	CHECK_EQ(fi_av_insertsym(side->av, test_addr(), 1, "1\nforged", 2, addrs, 0, NULL), 0);
	free(info->domain_attr->name);
	info->domain_attr->name = strdup("a\r\nforged");
	REFUSED(fi_domain(side->fabric, info, &domain, NULL));
	CHECK_GE(LOG_LINES("rustverbs", "forged"), 3);
	check_no_forged_line();

	/* libfabric would cut the end of the line off. */
	free(info->domain_attr->name);
	info->domain_attr->name = memset(calloc(5000, 1), 'x', 4999);
	REFUSED(fi_domain(side->fabric, info, &domain, NULL));
	CHECK(strstr(log_text(), "x...\n"));
}
