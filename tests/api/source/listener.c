/* The name listener's limits, and names across fork. All traffic stays on loopback. */
#include <errno.h>
#include <poll.h>

#include "names.h"
#include "process.h"

enum { MAX_CLIENTS = 128, MAX_IDLE_MS = 2000, MAX_NAMES = 4096 };

static bool hung_up(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0);
}

TEST(listener_serves_others_while_a_client_is_silent)
{
	struct message query = { .op = QUERY, .service = 7001 }, reply;
	struct name name = name_of(&serve("7001")->ep->fid);
	int64_t start = now_ms();
	int silent = client(), slow = client();

	for (size_t i = 0; i < QUERY_LEN; i++) {
		CHECK(is_listed(7001));
		put(slow, (uint8_t *)&query + i, 1);
	}
	hear((struct peer){ .fd = slow }, &reply, sizeof(reply));
	CHECK_MEM(&reply.addr, name.bytes, name.len);
	EVENTUALLY(hung_up(silent));
	CHECK_GE(now_ms() - start, MAX_IDLE_MS - 1);
}

TEST(listener_refuses_clients_beyond_its_limit, .tags = HEAVY | ALONE)
{
	int silent[MAX_CLIENTS];

	serve("7001");
	for (size_t i = 0; i < COUNT(silent); i++)
		silent[i] = client();
	int surplus = client();

	EVENTUALLY(hung_up(surplus));
	/* It did not merely time out, or those before it would have too. */
	for (size_t i = 0; i < COUNT(silent); i++)
		CHECK(!hung_up(silent[i]));
	OK(resolve_status("127.0.0.1", "7001"));
	EVENTUALLY(!resolve_status("127.0.0.1", NULL));
}

TEST(listener_refuses_names_beyond_its_limit, .tags = SIM | HEAVY)
{
	serve("7001");
	for (int service = 1; service <= MAX_NAMES + 1; service++)
		change(ADD, service);
	CHECK(is_listed(MAX_NAMES) && !is_listed(MAX_NAMES + 1));
	/* Stock's names cannot crowd out those that have an owner. */
	serve("7002");
	CHECK(is_listed(7002));
	change(DELETE, 1);
	change(ADD, MAX_NAMES + 1);
	CHECK(is_listed(MAX_NAMES + 1));
}

TEST(listener_ignores_malformed_and_abandoned_requests)
{
	serve("7001");
	CHECK_EQ(ask(&(struct message){ .version = 1, .op = QUERY }, QUERY_LEN), 0);
	CHECK_EQ(ask(&(struct message){ .op = ACK }, sizeof(struct message)), 0);
	for (size_t len = 0; len < sizeof(struct message); len++)
		CHECK_EQ(ask(&(struct message){ .op = ADD, .service = 7002 }, len), 0);
	/* The reply then meets a connection that has been reset. */
	for (int i = 0; i < 50; i++) {
		int fd = client();

		put(fd, &(struct message){ .op = QUERY }, QUERY_LEN);
		OK(setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger)));
		close(fd);
	}
	change(DELETE, 7001);
	change(ADD, 7001);
	CHECK(is_listed(7001) && !is_listed(7002));
}

TEST(listener_takes_no_signal_and_ends_with_the_last_service)
{
	struct side *first = serve("7001"), *second = serve("7002");

	check_takes_no_signal(thread_named("rustverbs-names"));
	CLOSE(first->ep);
	CHECK(!is_listed(7001) && is_listed(7002));
	CLOSE(second->ep);
	CHECK(!listens_on(name_server_port()));
	EVENTUALLY(!thread_named("rustverbs-names"));
}

/* Something else has the port, and never says a word. */
TEST(listener_that_is_silent_blocks_nobody_for_long, .tags = HEAVY)
{
	struct name port = socket_name("127.0.0.1", name_server_port());
	int squatter = socket(AF_INET, SOCK_STREAM, 0);

	OK(bind(squatter, (struct sockaddr *)port.bytes, port.len) || listen(squatter, 16));
	CHECK_EQ(resolve_status("127.0.0.1", "7001"), -FI_ENODATA);
	serve("7001");
	CHECK_LOG("7001", "not published", "NAME_SERVER_PORT");
	OK(resolve_status("127.0.0.1", "7001"));
	close(squatter);
	EVENTUALLY(listens_on(name_server_port()));
	CHECK(is_listed(7001));
}

static void hold_until_killed(struct peer parent)
{
	meet(parent);
	serve("7002");
	meet(parent);
	pause();
}

TEST(listener_serves_no_name_of_a_dead_process)
{
	struct peer holder = spawn(hold_until_killed);

	serve("7001");
	meet(holder);
	meet(holder);
	CHECK(is_listed(7002));
	kill_peer(holder);
	CHECK(!is_listed(7002));
}

static struct side *inherited;

/* These leave by _exit: the objects that they inherited are the parent's. */
static void linger(struct peer parent)
{
	meet(parent);
	meet(parent);
	_exit(0);
}

static void close_and_serve(struct peer parent)
{
	CLOSE(inherited->ep);
	serve("7002");
	linger(parent);
}

TEST(listener_and_service_stay_out_of_a_forked_child, .tags = HEAVY)
{
	struct side *side = serve("7001");
	struct peer child = spawn(linger);

	meet(child);
	CLOSE(side->ep);
	CHECK(!listens_on(name_server_port()));
	serve("7001");
	CHECK(is_listed(7001));
	meet(child);
	join(child);
}

/* rdma-core's own state does not survive fork, so only the simulated NIC can show this. */
TEST(listener_hears_a_forked_child_as_another_process, .tags = SIM | HEAVY)
{
	inherited = serve("7001");
	struct peer child = spawn(close_and_serve);

	meet(child);
	CHECK(is_listed(7001) && is_listed(7002));
	meet(child);
	join(child);
	CHECK(is_listed(7001) && !is_listed(7002));
}
