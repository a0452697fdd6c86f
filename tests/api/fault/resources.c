/* Resources: none leaks over many connections, and few are needed. */
#include <dirent.h>
#include <grp.h>
#include <sys/resource.h>

#include "heap.h"
#include "traffic.h"

static int open_descriptors(void)
{
	DIR *dir = opendir("/proc/self/fd");
	int count = 0;

	while (readdir(dir))
		count++;
	closedir(dir);
	return count;
}

static long device_objects(void)
{
	if (on_sim())
		return simnic()->live(SIMNIC_ANY_OBJECT);
	return shell("rdma res | tr ' ' '\\n' | awk '/^[0-9]+$/ { sum += $1 } END { print sum }'");
}

/* Unlike the harness's reader, this leaves no info for the end of the case to free. */
static struct fi_info *next_request(struct side *server, struct side *client)
{
	struct fi_eq_cm_entry entry;
	struct event stray;
	uint32_t type;

	EVENTUALLY((CHECK(!poll_event(client->eq, &stray)),
		    fi_eq_read(server->eq, &type, &entry, sizeof(entry), 0) > 0));
	CHECK_EQ(type, FI_CONNREQ);
	return entry.info;
}

static void cycle(struct side *client, struct side *server, bool accept, int number)
{
	client->ep = server->ep = NULL;
	start_connect(client, NULL);
	struct fi_info *request = next_request(server, client);

	if (accept) {
		struct side *first = number % 2 ? client : server, *second = number % 2 ? server : client;

		OK(fi_accept(enabled_ep(server, request, NULL), NULL, 0));
		expect_event_driving(client->eq, FI_CONNECTED, &client->ep->fid, server->eq);
		expect_event(server->eq, FI_CONNECTED, &server->ep->fid);
		transfer(client, server, 8);
		CLOSE(first->ep);
		/* Half the time the event is left for the close to purge. */
		if (number % 4 < 2)
			expect_event(second->eq, FI_SHUTDOWN, &second->ep->fid);
		CLOSE(second->ep);
	} else {
		OK(fi_reject(server->pep, request->handle, "busy", 5));
		CHECK_EQ(expect_eq_error(client->eq, &client->ep->fid, server->eq).err, FI_ECONNREFUSED);
		CLOSE(client->ep);
	}
	fi_freeinfo(request);
}

static void stay_flat(bool accept)
{
	struct side *server = open_server(OPTS(.tx_size = 16, .rx_size = 16));
	struct side *client = open_client(name_of(&server->pep->fid), &server->opts);

	for (int i = 0; i < 20; i++)
		cycle(client, server, accept, i);
	long objects = device_objects();
	int descriptors = open_descriptors();
	int64_t bytes = heap().bytes;

	for (int i = 0; i < 1000; i++)
		cycle(client, server, accept, i);
	/* The smallest block, leaked in each cycle, would come to six times this. */
	CHECK_LE(heap().bytes, bytes + 4000);
	CHECK_EQ(open_descriptors(), descriptors);
	CHECK_GE(objects, 1);
	EVENTUALLY(device_objects() <= objects);
}

TEST(resources_stay_flat_over_1000_connections, .tags = HEAVY | ALONE, .timeout = 180)
{
	stay_flat(true);
}

TEST(resources_stay_flat_over_1000_rejections, .tags = HEAVY | ALONE, .timeout = 180)
{
	stay_flat(false);
}

static void become_nobody(rlim_t memlock)
{
	/* The build directory may be closed to that user. */
	load_providers();
	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ memlock, memlock }));
	OK(setgroups(0, NULL) || setgid(65534) || setuid(65534));
}

TEST(resources_of_an_unprivileged_user_suffice, .tags = RXE)
{
	const size_t large = 1 << 20;

	become_nobody(64 * 1024);
	for (size_t i = 0; i < EP_TYPES; i++) {
		struct pair p = pair_of(type_of_row(i), OPTS(.buf_size = 2048, .rx_size = 64));
		struct fid_mr *mr;

		CHECK_EQ(fi_mr_reg(p.a->domain, zeroed(large), large, FI_RECV, 0, 0, 0, &mr, NULL), -FI_ENOMEM);
		transfer(p.a, p.b, 1000);
		close_all();
	}
}

TEST(resources_are_offered_with_no_lockable_memory, .tags = RXE)
{
	become_nobody(0);
	for (size_t i = 0; i < EP_TYPES; i++)
		CHECK_STR(get_info(hints_for(type_of_row(i), DEFAULTS), NULL, NULL, 0)->fabric_attr->prov_name,
			  provider_name());
}
