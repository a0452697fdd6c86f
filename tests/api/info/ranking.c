/* Which RDM results of the provider's a query gets, and in what order, beside rxm and rxd. */
#include "core/common.h"

/* "native", "rxm" and "rxd", in the order of their first results. */
static const char *ranking(const char *own, const struct fi_info *hints)
{
	struct fi_info *list = NULL;
	char *order = zeroed(64);
	size_t len = strlen(own);

	fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &list);
	for (struct fi_info *info = list; info; info = info->next) {
		const char *name = info->fabric_attr->prov_name;

		if (info->ep_attr->type != FI_EP_RDM || strncmp(name, own, len))
			continue;
		const char *stack = name[len] ? name + len + strlen(";ofi_") : "native";

		if (!strstr(order, stack))
			strcat(strcat(order, *order ? " " : ""), stack);
	}
	fi_freeinfo(list);
	return order;
}

static const char *named(const char *own, const char *name, uint64_t caps)
{
	struct fi_info *hints = hints_for(FI_EP_RDM, OPTS(.provider = name, .caps = caps));

	hints->mode |= FI_CONTEXT;
	return ranking(own, hints);
}

struct row {
	const char *own; /* "rustverbs" */
	const char *unnamed, *with_rxm, *with_rxd, *rxm_alone;
	const char *unhinted; /* as unnamed */
};

static void check_row(struct row row)
{
	const char *own = row.own ? row.own : "rustverbs";

	CHECK_STR(ranking(own, NULL), row.unhinted ? row.unhinted : row.unnamed);
	CHECK_STR(named(own, NULL, 0), row.unnamed);
	CHECK_STR(named(own, own, 0), row.unnamed);
	CHECK_STR(named(own, text("%s;ofi_rxm", own), 0), row.with_rxm);
	CHECK_STR(named(own, text("%s;ofi_rxd", own), 0), row.with_rxd);
	CHECK_STR(named(own, "ofi_rxm", 0), row.rxm_alone);
	CHECK_STR(named(own, NULL, FI_COLLECTIVE), row.rxm_alone);
}

#define ROW(id, row, ...)                                                 \
	TEST(rank_##id, .needs = DEV_DATAGRAMS, .env = { __VA_ARGS__ }) \
	{                                                                 \
		check_row(row);                                           \
	}

static const struct row native = { .unnamed = "native", "rxm", "rxd", "" };
static const struct row layers_first = { .unnamed = "rxm rxd native", "rxm", "rxd", "rxm" };
static const struct row rxm = { .unnamed = "rxm", "rxm", "", "rxm" };
static const struct row rxd = { .unnamed = "rxd", "", "rxd", "" };
static const struct row as_verbs = { "verbs", "native rxm rxd", "rxm", "rxd", "rxm", "rxm rxd" };

ROW(with_no_setting, native, "FI_PROVIDER")
ROW(when_selected, native, "FI_PROVIDER=rustverbs")
ROW(when_another_is_excluded, native, "FI_PROVIDER=^tcp")
ROW(in_open_mpis_list, native, "FI_PROVIDER", "OMPI_MCA_mtl_ofi_provider_include=rustverbs")
ROW(with_rxm_selected, rxm, "FI_PROVIDER=rustverbs;ofi_rxm")
ROW(with_rxd_selected, rxd, "FI_PROVIDER=rustverbs;ofi_rxd")
ROW(with_rxm_selected_beside_it, layers_first, "FI_PROVIDER=rustverbs,ofi_rxm")
ROW(with_rxm_in_the_mtls_list, layers_first, "FI_PROVIDER",
    "OMPI_MCA_mtl_ofi_provider_include=rustverbs;ofi_rxm")
ROW(with_rxd_in_the_btls_list, layers_first, "FI_PROVIDER=rustverbs",
    "OMPI_MCA_btl_ofi_provider_include=rustverbs;ofi_rxd")
ROW(with_rxm_in_open_mpis_common_list, layers_first, "FI_PROVIDER=rustverbs",
    "OMPI_MCA_opal_common_ofi_provider_include=rustverbs;OFI_RXM")
ROW(as_verbs, as_verbs, "FI_PROVIDER", "FI_RUSTVERBS_REPLACE_VERBS=1")

TEST(rank_with_rxd_excluded, .env = { "FI_PROVIDER=^ofi_rxd" })
{
	CHECK_STR(ranking("rustverbs", NULL), "native");
}

static enum fi_ep_type first_type(void)
{
	return get_info(hints_for(FI_EP_UNSPEC, DEFAULTS), NULL, NULL, 0)->ep_attr->type;
}

TEST(rank_puts_rdm_first_where_the_layers_did)
{
	CHECK_EQ(first_type(), FI_EP_RDM);
}

TEST(rank_puts_connections_first_as_stock_does,
     .env = { "FI_PROVIDER=verbs", "FI_RUSTVERBS_REPLACE_VERBS=1" })
{
	CHECK_EQ(first_type(), FI_EP_MSG);
}

TEST(rank_lets_a_wildcard_in_the_hints_keep_its_port)
{
	struct fi_info *hints = hints_for(FI_EP_MSG, OPTS(.provider = provider_name()));
	struct name any = socket_name("0.0.0.0", 7002);

	hints->src_addr = memcpy(malloc(any.len), any.bytes, hints->src_addrlen = any.len);
	CHECK_EQ(port_of(get_info(hints, NULL, NULL, 0)->src_addr), 7002);
}
