/* Stock's FI_VERBS_* settings, their FI_RUSTVERBS_* overrides, and taking stock's name. */
#include "traffic.h"

/* Settings are read once, so each probe runs in a process of its own. */
static size_t (*probe)(void);

static void answer(struct peer parent)
{
	size_t value = probe();

	tell(parent, &value, sizeof(value));
}

static void set(const char *prefix, const char *name, const char *value)
{
	char variable[64];

	snprintf(variable, sizeof(variable), "FI_%s_%s", prefix, name);
	OK(value ? setenv(variable, value, 1) : unsetenv(variable));
}

static size_t under(size_t (*read)(void), const char *name, const char *stock, const char *ours)
{
	size_t value;

	note("%s: stock's [%s], ours [%s]", name, stock ? stock : "unset", ours ? ours : "unset");
	set("VERBS", name, stock);
	set("RUSTVERBS", name, ours);
	probe = read;
	struct peer child = spawn(answer);

	hear(child, &value, sizeof(value));
	join(child);
	set("VERBS", name, NULL);
	set("RUSTVERBS", name, NULL);
	return value;
}

static struct fi_info *offer(enum fi_ep_type type)
{
	return get_info(hints_for(type, DEFAULTS), NULL, NULL, 0);
}

static size_t tx_size(void) { return offer(FI_EP_MSG)->tx_attr->size; }
static size_t rx_size(void) { return offer(FI_EP_MSG)->rx_attr->size; }
static size_t tx_iovs(void) { return offer(FI_EP_MSG)->tx_attr->iov_limit; }
static size_t rx_iovs(void) { return offer(FI_EP_MSG)->rx_attr->iov_limit; }
static size_t inject_size(void) { return offer(FI_EP_MSG)->tx_attr->inject_size; }

static size_t gid_is_link_local(void)
{
	return name_of(&open_dgram(DEFAULTS)->ep->fid).bytes[0] == 0xfe;
}

static size_t offers_connections(void)
{
	struct fi_info *info;

	return !fi_getinfo(API_VERSION, NULL, NULL, 0, hints_for(FI_EP_MSG, DEFAULTS), &info) &&
	       own_info(info);
}

static size_t resolves_services(void)
{
	struct fi_info *info, *hints = hints_for(FI_EP_DGRAM, DEFAULTS);

	open_dgram(OPTS(.service = "4711"));
	return !fi_getinfo(API_VERSION, test_addr(), "4711", 0, hints, &info) && own_info(info);
}

static size_t moves_data(void)
{
	struct pair p = msg_pair(DEFAULTS);

	transfer(p.a, p.b, 100);
	return 1;
}

TEST(settings_of_stock_apply_unless_overridden, .tags = HEAVY)
{
	const char *netdev = on_sim() ? SIMNIC_NETDEV : getenv("RUSTVERBS_TEST_NETDEV");
	const struct {
		const char *name;
		size_t (*read)(void);
		const char *one, *other;
		size_t with_one, with_other;
	} rows[] = {
		{ "TX_SIZE", tx_size, "100", "50", 100, 50 },
		{ "RX_SIZE", rx_size, "100", "500", 100, 500 },
		{ "TX_IOV_LIMIT", tx_iovs, "2", "3", 2, 3 },
		{ "RX_IOV_LIMIT", rx_iovs, "2", "3", 2, 3 },
		{ "GID_IDX", gid_is_link_local, "0", "1", true, false },
		{ "DEVICE_NAME", offers_connections, "absent", on_sim() ? SIMNIC_DEVICE : "rxe0", false, true },
		{ "IFACE", offers_connections, "absent", netdev, false, true },
		{ "DGRAM_USE_NAME_SERVER", resolves_services, "0", "1", false, true },
		{ "MIN_RNR_TIMER", moves_data, "0", "31", true, true },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		CHECK_EQ(under(rows[i].read, rows[i].name, rows[i].one, NULL), rows[i].with_one);
		CHECK_EQ(under(rows[i].read, rows[i].name, rows[i].one, rows[i].other), rows[i].with_other);
	}
	/* A device may round the inline size up. */
	CHECK_GE(under(inject_size, "INLINE_SIZE", "400", NULL), 400);
}

TEST(settings_allow_any_case_and_spaces, .tags = HEAVY)
{
	static const char *const off[] = { "no", "OFF", "False", " 0 " };

	for (size_t i = 0; i < COUNT(off); i++)
		CHECK_EQ(under(resolves_services, "DGRAM_USE_NAME_SERVER", NULL, off[i]), false);
	CHECK_EQ(under(tx_size, "TX_SIZE", " 100 ", NULL), 100);
	CHECK_EQ(under(tx_size, "TX_SIZE", "100", ""), 100);
	CHECK_EQ(under(offers_connections, "DEVICE_NAME", "", NULL), true);
}

TEST(settings_malformed_are_named_and_ignored, .tags = HEAVY)
{
	static const struct {
		const char *name, *value;
		size_t (*read)(void);
	} rows[] = {
		{ "TX_SIZE", "many", tx_size },
		{ "TX_SIZE", "-1", tx_size },
		{ "TX_SIZE", "1 2", tx_size },
		{ "RX_SIZE", "99999999999999999999999", rx_size },
		{ "RX_SIZE", "%s%n", rx_size },
		{ "TX_IOV_LIMIT", "\xff\xfe", tx_iovs },
		{ "MIN_RNR_TIMER", "32", moves_data },
		{ "GID_IDX", "1st", gid_is_link_local },
		{ "DGRAM_USE_NAME_SERVER", "perhaps", resolves_services },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		const char *name = rows[i].name, *value = rows[i].value;
		const char *prefix = i % 2 ? "FI_RUSTVERBS_" : "FI_VERBS_";
		size_t usual = under(rows[i].read, name, NULL, NULL);
		int warnings = LOG_LINES("rustverbs: warning", prefix, name);

		CHECK_EQ(under(rows[i].read, name, i % 2 ? NULL : value, i % 2 ? value : NULL), usual);
		CHECK_EQ(LOG_LINES("rustverbs: warning", prefix, name), warnings + 1);
	}
}

/* Where a provider first appears among all connected endpoints; -1 if nowhere. */
static int place_of(const char *provider)
{
	struct fi_info *info = offer(FI_EP_MSG);

	for (int place = 0; info; info = info->next, place++)
		if (!strcmp(info->fabric_attr->prov_name, provider))
			return place;
	return -1;
}

TEST(order_is_behind_built_in_providers, .tags = HEAVY, .env = { "FI_PROVIDER=rustverbs,verbs,tcp" })
{
	CHECK_EQ(place_of("verbs"), 0);
	CHECK_GE(place_of("tcp"), 1);
	CHECK_GE(place_of("rustverbs"), place_of("tcp"));
}

TEST(replace_verbs_takes_stocks_name_and_place,
     .env = { "FI_PROVIDER=rustverbs,verbs,tcp", "FI_RUSTVERBS_REPLACE_VERBS=1", "FI_VERBS_TX_SIZE=100",
	      "FI_RUSTVERBS_RX_SIZE=50" })
{
	struct pair p = msg_pair(OPTS(.provider = "verbs"));
	void *ops;

	CHECK_EQ(place_of("verbs"), 0);
	CHECK_EQ(place_of("rustverbs"), -1);
	CHECK_EQ(p.a->info->tx_attr->size, 100);
	CHECK_EQ(p.a->info->rx_attr->size, 50);
	OK(fi_open_ops(&p.a->rxcq->fid, "rustverbs_cq_ops_1", 0, &ops, NULL));
	transfer(p.a, p.b, 100);
}

TEST(replace_verbs_carries_rxm, .tags = HEAVY,
     .env = { "FI_PROVIDER=verbs;ofi_rxm", "FI_RUSTVERBS_REPLACE_VERBS=yes", "FI_RUSTVERBS_TX_IOV_LIMIT=3" })
{
	struct side *side = open_side_on(offer(FI_EP_RDM), DEFAULTS);

	CHECK_STR(side->info->fabric_attr->prov_name, "verbs;ofi_rxm");
	CHECK_EQ(side->info->tx_attr->iov_limit, 3);
	enabled_ep(side, side->info, NULL);
}
