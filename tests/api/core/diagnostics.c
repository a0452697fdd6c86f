/* Log lines, settings' help and error texts that say what to do. */
#include <dirent.h>

#include "core/common.h"

#define INFO_LOG .env = { "FI_LOG_LEVEL=info" }
#define OURS ":rustverbs:"

static void find_nothing(struct fi_info *hints)
{
	CHECK_EQ(getinfo_status(hints, NULL, NULL, 0), -FI_ENODATA);
}

TEST(diagnostics_name_the_hint_what_was_asked_and_what_is_offered, INFO_LOG, .needs = DEV_DATAGRAMS)
{
	struct fi_info *hints = hints_for(FI_EP_DGRAM, DEFAULTS);
	struct fi_info *offer = get_info(hints, NULL, NULL, 0);
	const char *device = offer->nic->device_attr->name;

	hints->ep_attr->max_msg_size = 123456;
	find_nothing(hints);
	CHECK_EQ(LOG_LINES(OURS, device, "max_msg_size", "123456",
			   text("%zu", offer->ep_attr->max_msg_size)), 1);

	find_nothing(hints_for(FI_EP_MSG, OPTS(.caps = FI_TAGGED)));
	CHECK_LOG(OURS, device, "caps", "FI_TAGGED");

	hints = hints_for(FI_EP_MSG, DEFAULTS);
	hints->domain_attr->mr_mode = FI_MR_PROV_KEY;
	find_nothing(hints);
	CHECK_LOG(OURS, device, "mr_mode", "FI_MR_LOCAL");

	hints = hints_for(FI_EP_MSG, DEFAULTS);
	hints->domain_attr->name = strdup("elsewhere");
	find_nothing(hints);
	CHECK_LOG(OURS, device, "name", "elsewhere");
}

TEST(diagnostics_say_that_there_is_no_device, INFO_LOG, .profile = "no-device")
{
	find_nothing(NULL);
	CHECK_LOG(OURS, "no", "device");
}

TEST(diagnostics_say_that_the_port_is_down, INFO_LOG, .profile = "roce-v2")
{
	simnic()->set_port(1, false);
	find_nothing(NULL);
	CHECK_LOG(OURS, SIMNIC_DEVICE, "port", "down");
}

TEST(diagnostics_say_that_there_is_no_ip_address, INFO_LOG, .profile = "ipv6-only")
{
	find_nothing(hints_for(FI_EP_MSG, DEFAULTS));
	CHECK_LOG(OURS, SIMNIC_DEVICE, "address");
}

/* Runs libfabric's start-up, in which the built-in verbs provider probes every device. */
static void load_providers(void)
{
	get_info(NULL, NULL, NULL, FI_PROV_ATTR_ONLY);
}

TEST(diagnostics_say_that_permission_is_missing, INFO_LOG, .profile = "roce-v2")
{
	load_providers();
	simnic()->fail_nth(SIMNIC_ibv_open_device, 1, EACCES);
	find_nothing(hints_for(FI_EP_DGRAM, DEFAULTS));
	CHECK_LOG(OURS, SIMNIC_DEVICE, "permission", "/dev/infiniband");
}

TEST(diagnostics_name_the_memlock_limit, .tags = SIM)
{
	struct side *side = open_side(FI_EP_MSG, DEFAULTS);
	struct fid_mr *mr;

	simnic()->fail_nth(SIMNIC_ibv_reg_mr, 1, ENOMEM);
	CHECK_EQ(fi_mr_reg(side->domain, zeroed(4096), 4096, ANY_ACCESS, 0, 0, 0, &mr, NULL), -FI_ENOMEM);
	CHECK_LOG(OURS, "memlock", "ulimit -l");
}

TEST(diagnostics_explain_a_failed_transfer, .needs = DEV_ACKNOWLEDGEMENTS)
{
	struct pair p = msg_pair(OPTS(.caps = FI_RMA));
	struct fid_cq *cq = p.a->txcq;
	char whole[256], part[8] = "xxxxxxx";

	OK(fi_write(p.a->ep, p.a->buf, 8, p.a->desc, 0, remote(p.b, 0), fi_mr_key(p.b->mr) ^ 0x55,
		    CTX(1)));
	struct fi_cq_err_entry error = expect_cq_error(cq, CTX(1), FI_EACCES);
	const char *words = fi_cq_strerror(cq, error.prov_errno, error.err_data, NULL, 0);

	CHECK_WORDS(words, "key", "access");
	CHECK_STR(fi_cq_strerror(cq, error.prov_errno, error.err_data, whole, sizeof(whole)), words);
	CHECK_STR(whole, words);
	fi_cq_strerror(cq, error.prov_errno, error.err_data, part, 4);
	CHECK_MEM(part, ((char[]){ words[0], words[1], words[2], 0, 'x' }), 5);
}

TEST(diagnostics_explain_a_refused_connection)
{
	struct side *server = open_server(DEFAULTS);
	struct side *client = open_client(name_of(&server->pep->fid), DEFAULTS);
	struct fid_eq *eq = client->eq;
	char explained[2][256];

	for (int listening = 1; listening >= 0; listening--) {
		struct fid_ep *ep = start_connect(client, NULL);

		if (listening) {
			struct event asked =
				expect_event_driving(server->eq, FI_CONNREQ, &server->pep->fid, eq);

			OK(fi_reject(server->pep, asked.info->handle, NULL, 0));
			CLOSE(server->pep);
		}
		struct fi_eq_err_entry error = expect_eq_error(eq, &ep->fid, NULL);

		fi_eq_strerror(eq, error.prov_errno, error.err_data, explained[listening], 256);
	}
	/* iWARP gives no reason for a refusal. */
	CHECK_WORDS(explained[1], on_iwarp() ? "refused" : "reject");
	CHECK_WORDS(explained[0], on_iwarp() ? "refused" : "listen");
}

TEST(diagnostics_have_words_for_any_status)
{
	struct side *side = open_side(FI_EP_MSG, DEFAULTS);

	for (int status = -300; status < 300; status++) {
		CHECK_GE(strlen(fi_cq_strerror(side->txcq, status, NULL, NULL, 0)), 4);
		CHECK_GE(strlen(fi_eq_strerror(side->eq, status, NULL, NULL, 0)), 4);
	}
}

/* What fi_info -e prints. */
TEST(diagnostics_describe_every_setting)
{
	static const char *const expected[] = {
		"TX_SIZE", "RX_SIZE", "TX_IOV_LIMIT", "RX_IOV_LIMIT", "INLINE_SIZE", "MIN_RNR_TIMER",
		"IFACE", "DEVICE_NAME", "GID_IDX", "DGRAM_USE_NAME_SERVER", "DGRAM_NAME_SERVER_PORT",
		"REPLACE_VERBS",
	};
	struct fi_param *params;
	size_t found = 0;
	int count;

	OK(fi_getparams(&params, &count));
	for (struct fi_param *param = params; param < params + count; param++) {
		if (strncmp(param->name, "FI_RUSTVERBS_", 13))
			continue;
		note("%s", param->name);
		CHECK_WORDS(param->help_string, "default");
		for (size_t i = 0; i < COUNT(expected); i++)
			found += !strcmp(param->name + 13, expected[i]);
	}
	fi_freeparams(params);
	CHECK_EQ(found, COUNT(expected));
}

TEST_BOTH(diagnostics_stay_quiet_when_all_is_well)
{
	struct pair p = open_pair(DEFAULTS);

	transfer(p.a, p.b, 100);
	close_all();
	CHECK_EQ(LOG_LINES(OURS), 0);
}

static int entries_in(const char *path)
{
	DIR *directory = opendir(path);
	int count = 0;

	CHECK(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

TEST(loading_opens_no_device_thread_or_socket, .profile = "roce-v2")
{
	int threads = entries_in("/proc/self/task");

	load_providers();
	CHECK_EQ(simnic()->live(SIMNIC_ANY_OBJECT), 0);
	CHECK_EQ(entries_in("/proc/self/task"), threads);
	CHECK(!listens_on(name_server_port()));
}

TEST(diagnostics_name_a_wrong_address_format, INFO_LOG, .needs = DEV_DATAGRAMS)
{
	struct fi_info *hints = hints_for(FI_EP_DGRAM, DEFAULTS);

	hints->addr_format = FI_SOCKADDR_IN;
	CHECK_EQ(getinfo_status(hints, NULL, NULL, 0), -FI_ENODATA);
	CHECK_LOG(OURS, "addr_format", "FI_SOCKADDR_IN", "FI_ADDR_IB_UD");
}

TEST(diagnostics_print_a_handle)
{
	struct side *side = open_side(FI_EP_MSG, DEFAULTS);

	CHECK_WORDS(fi_tostr(&side->txcq->fid, FI_TYPE_FID), text("%p", (void *)side->txcq));
}
