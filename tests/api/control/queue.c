/* Event queues when the process runs short, and when endpoints close with their events unread. */
#include <poll.h>
#include <sys/resource.h>

#include "heap.h"
#include "traffic.h"

static struct fid_eq *writable_eq(struct side *side)
{
	return open_eq(side, (struct fi_eq_attr){ .flags = FI_WRITE, .wait_obj = FI_WAIT_UNSPEC });
}

static void *write_later(void *eq)
{
	sleep_ms(50);
	CHECK_EQ(fi_eq_write(eq, FI_NOTIFY, "late", 5, 0), 5);
	return NULL;
}

TEST(eq_sread_works_with_no_descriptor_left)
{
	struct fid_eq *eq = writable_eq(open_side(FI_EP_MSG, DEFAULTS));
	struct rlimit usual;
	char event[64];
	uint32_t type;
	int lowest_free = dup(0);

	close(lowest_free);
	OK(getrlimit(RLIMIT_NOFILE, &usual));
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ lowest_free, usual.rlim_max }));
	CHECK_EQ(fi_eq_write(eq, FI_NOTIFY, "early", 6, 0), 6);
	ssize_t waiting = fi_eq_sread(eq, &type, event, sizeof(event), -1, 0);
	ssize_t empty = fi_eq_sread(eq, &type, event, sizeof(event), 10, 0);
	pthread_t writer = start_thread(write_later, eq);
	ssize_t woken = fi_eq_sread(eq, &type, event, sizeof(event), -1, 0);

	join_thread(writer);
	OK(setrlimit(RLIMIT_NOFILE, &usual));
	CHECK_EQ(waiting, 6);
	CHECK_EQ(empty, -FI_EAGAIN);
	CHECK_EQ(woken, 5);
}

TEST(eq_write_refuses_an_event_beyond_its_limit)
{
	struct fid_eq *eq = writable_eq(open_side(FI_EP_MSG, DEFAULTS));
	size_t limit = 16 << 20, too_long[] = { limit + 1, SIZE_MAX / 2, SIZE_MAX };
	void *bytes = zeroed(limit);

	for (size_t i = 0; i < COUNT(too_long); i++)
		CHECK_EQ(fi_eq_write(eq, FI_NOTIFY, bytes, too_long[i], 0), -FI_EMSGSIZE);
	CHECK_EQ(fi_eq_write(eq, FI_NOTIFY, bytes, limit, 0), limit);
	CHECK_EQ(fi_eq_read(eq, &(uint32_t){ 0 }, bytes, limit, 0), limit);
	expect_no_event(eq);
}

TEST(eq_that_fills_memory_still_reports_its_connections, .tags = HEAVY)
{
	static uint8_t event[4096];

	for (size_t len = 0; len <= sizeof(event); len += sizeof(event)) {
		struct side *server = open_side(FI_EP_MSG, DEFAULTS);

		server->eq = writable_eq(server);
		struct side *client = open_client(name_of(&listen_on(server)->pep->fid), DEFAULTS);
		size_t written = 0;
		ssize_t result;
		uint32_t type;

		connect_sides(client, server, NULL);
		post_recv(server, 0, 8, CTX(1));
		OK(fi_shutdown(client->ep, 0));
		limit_growth(16 << 20);

		while ((result = fi_eq_write(server->eq, FI_NOTIFY, event, len, 0)) == (ssize_t)len)
			written++;
		CHECK_EQ(result, -FI_ENOMEM);
		for (; written; written--) {
			CHECK_EQ(fi_eq_read(server->eq, &type, event, sizeof(event), 0), len);
			CHECK_EQ(type, FI_NOTIFY);
		}
		expect_event(server->eq, FI_SHUTDOWN, &server->ep->fid);
		CHECK_EQ(fi_eq_write(server->eq, FI_NOTIFY, event, len, 0), len);
		limit_growth(0);
	}
}

TEST(eq_without_a_wait_object_has_a_descriptor_as_on_stock, .tags = BASIC)
{
	struct side *side = open_side(FI_EP_MSG, DEFAULTS);
	struct fid_eq *eq = open_eq(side, (struct fi_eq_attr){ .flags = FI_WRITE });
	struct pollfd wait = { .events = POLLIN };
	struct fi_eq_entry entry = { 0 };

	OK(fi_control(&eq->fid, FI_GETWAIT, &wait.fd));
	OK(fi_trywait(side->fabric, &(struct fid *){ &eq->fid }, 1));
	CHECK_EQ(poll(&wait, 1, 0), 0);
	CHECK_EQ(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof(entry), 0), sizeof(entry));
	CHECK_EQ(poll(&wait, 1, PATIENCE_MS), 1);
}

TEST(eq_loses_only_the_entries_of_endpoints_that_close, .tags = SIM)
{
	struct side *server = open_server(DEFAULTS);
	struct side *client = open_client(name_of(&server->pep->fid), DEFAULTS);
	struct fid_ep *eps[9];
	struct fid *requests[COUNT(eps)];

	for (size_t i = 0; i < COUNT(eps); i++) {
		eps[i] = start_connect(client, CTX(i));
		requests[i] = expect_event_driving(server->eq, FI_CONNREQ, &server->pep->fid, client->eq)
				      .info->handle;
	}
	for (size_t i = 0; i < COUNT(eps); i++)
		OK(fi_reject(server->pep, requests[i], &i, sizeof(i)));
	await_eq_error(client->eq, NULL);
	for (size_t i = 0; i < COUNT(eps); i++)
		if (i % 3 != 1)
			CLOSE(eps[i]);
	for (size_t i = 1; i < COUNT(eps); i += 3) {
		struct fi_eq_err_entry error = expect_eq_error(client->eq, &eps[i]->fid, NULL);

		CHECK_EQ(error.context, CTX(i));
		/* rxm closes the endpoint while it still holds the entry. */
		CLOSE(eps[i]);
		CHECK_MEM(error.err_data, &i, sizeof(i));
	}
	expect_no_event(client->eq);
}
