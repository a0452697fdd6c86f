/* A name is its endpoint's alone, and resolves while other owners come, go and stop. */
#include <signal.h>
#include <sys/wait.h>

#include "names.h"
#include "process.h"

enum { OWNERS = 32 };

/* What another host would be told. The operation is 0 if the listener hung up instead. */
static struct message listed(int32_t service)
{
	struct message message = { .op = QUERY, .service = service };

	return ask(&message, QUERY_LEN) ? message : (struct message){ 0 };
}

static bool is_listed_as(int32_t service, struct name name)
{
	struct message found = listed(service);

	return found.op == ACK && !found.status && !memcmp(&found.addr, name.bytes, name.len);
}

static void check_resolves(int service, struct name name)
{
	struct fi_info *hints = hints_for(FI_EP_DGRAM, DEFAULTS);

	CHECK_MEM(get_info(hints, "127.0.0.1", text("%d", service), 0)->dest_addr, name.bytes, name.len);
}

/* Asks for the name to be deleted, and for another QP to be listed in its place. */
static void redirect(int32_t service, struct name name, bool like_stock)
{
	struct message delete = { .op = DELETE, .service = service, .addr = *ud_of(&name) }, add = delete;

	add.op = ADD;
	add.addr.qpn++;
	add.addr.service = like_stock ? 0 : service;
	CHECK_EQ(ask(&delete, sizeof(delete)), 0);
	CHECK_EQ(ask(&add, sizeof(add)), 0);
}

/* Owns the service that its parent names, until told to go. */
static void hold(struct peer parent)
{
	int service;

	hear(parent, &service, sizeof(service));
	struct name name = name_of(&serve(text("%d", service))->ep->fid);

	tell(parent, &name, sizeof(name));
	meet(parent);
}

static struct name let_own(struct peer owner, int service)
{
	struct name name;

	tell(owner, &service, sizeof(service));
	hear(owner, &name, sizeof(name));
	return name;
}

static void dismiss(struct peer owner)
{
	meet(owner);
	join(owner);
}

static void stop(struct peer owner)
{
	OK(kill(owner.pid, SIGSTOP));
	CHECK_EQ(waitpid(owner.pid, NULL, WUNTRACED), owner.pid);
}

TEST(owner_alone_changes_its_name)
{
	struct peer first = spawn(hold), second = spawn(hold);
	struct name names[] = { let_own(first, 7001), let_own(second, 7002) };

	for (int i = 0; i < 4; i++) {
		redirect(7001 + i % 2, names[i % 2], i / 2);
		CHECK(is_listed_as(7001 + i % 2, names[i % 2]));
		check_resolves(7001 + i % 2, names[i % 2]);
	}
	/* Nor does a request lie in wait for the endpoint to close, or slip in after a hand-over. */
	dismiss(first);
	redirect(7002, names[1], true);
	CHECK(is_listed_as(7002, names[1]) && !is_listed(7001));
	dismiss(second);
}

TEST(owner_keeps_its_name_under_stocks_listener, .tags = HEAVY,
     .env = { "FI_PROVIDER=verbs,rustverbs", "FI_VERBS_GID_IDX=1" })
{
	open_dgram(OPTS(.provider = "verbs", .mode = FI_MSG_PREFIX, .service = "7001"));
	struct side *ours = serve("7002");
	struct name name = name_of(&ours->ep->fid);

	redirect(7002, name, true);
	check_resolves(7002, name);
	EVENTUALLY(is_listed_as(7002, name));
	CLOSE(ours->ep);
	CHECK(is_listed(7001) && !is_listed(7002));
}

TEST(owner_that_is_stopped_keeps_its_name)
{
	struct peer owner = spawn(hold);

	serve("7001");
	struct name name = let_own(owner, 7002);

	stop(owner);
	redirect(7002, name, true);
	CHECK(is_listed_as(7002, name));
	check_resolves(7002, name);
	kill_peer(owner);
	CHECK(!is_listed(7002));
}

/* The heir is stopped, which draws out the moment before it could notice. */
TEST(owners_leave_no_moment_without_a_listener)
{
	struct peer first = spawn(hold), heir = spawn(hold);

	let_own(first, 7001);
	struct name name = let_own(heir, 7002);

	stop(heir);
	kill_peer(first);
	CHECK(listens_on(name_server_port()));
	OK(kill(heir.pid, SIGCONT));
	CHECK(is_listed_as(7002, name));
	dismiss(heir);
}

TEST(owners_share_one_list_of_stocks_names)
{
	struct peer other = spawn(hold);
	struct side *side = serve("7001");
	struct fi_info *info = get_info(hints_for(FI_EP_DGRAM, DEFAULTS), NULL, "7003", FI_SOURCE);

	let_own(other, 7002);
	change(ADD, 7003);
	for (int i = 0; i < 20; i++)
		CHECK(is_listed(7003));
	CHECK_EQ(fi_enable(bound_ep(side, info, NULL)), -FI_EADDRINUSE);
	CHECK_EQ(listed(7003).addr.qpn, 77);
	dismiss(other);
}

static void hold_as_another_user(struct peer parent)
{
	become_nobody(8 << 20);
	hold(parent);
}

TEST(owners_of_two_users_serve_each_other, .tags = RXE)
{
	struct peer first = spawn(hold), other = spawn(hold_as_another_user);

	let_own(first, 7001);
	struct name name = let_own(other, 7002);

	redirect(7002, name, false);
	CHECK(is_listed_as(7002, name));
	kill_peer(first);
	check_resolves(7002, name);
	EVENTUALLY(listens_on(name_server_port()));
	CHECK(is_listed_as(7002, name));
	kill_peer(other);
}

static void come_and_go(struct peer parent)
{
	int service;

	hear(parent, &service, sizeof(service));
	struct side *side = open_side(FI_EP_DGRAM, DEFAULTS);
	struct fi_info *info = get_info(hints_for(FI_EP_DGRAM, DEFAULTS), NULL, text("%d", service), FI_SOURCE);

	meet(parent);
	for (int round = 0; round < 8; round++) {
		struct fid_ep *ep = enabled_ep(side, info, NULL);
		struct name name = name_of(&ep->fid);

		for (int i = 0; i <= service % 4; i++) {
			check_resolves(service, name);
			OK(resolve_status("127.0.0.1", NULL));
		}
		CLOSE(ep);
	}
}

TEST(owners_that_come_and_go_always_resolve, .tags = SIM | HEAVY)
{
	struct peer owners[OWNERS];

	for (int i = 0; i < OWNERS; i++)
		tell(owners[i] = spawn(come_and_go), &(int){ 7001 + i }, sizeof(int));
	for (int i = 0; i < OWNERS; i++)
		meet(owners[i]);
	for (int i = 0; i < OWNERS; i++)
		join(owners[i]);
}

static long unix_sockets(void)
{
	return shell("grep -c @rustverbs/%d/ /proc/net/unix", name_server_port());
}

TEST(owners_leave_no_socket_behind, .tags = SIM | HEAVY)
{
	struct peer owners[OWNERS];

	for (int i = 0; i < OWNERS; i++)
		owners[i] = spawn(hold);
	serve("7000");
	for (int i = 0; i < OWNERS; i++) {
		let_own(owners[i], 7001 + i);
		(i % 2 ? kill_peer : dismiss)(owners[i]);
	}
	EVENTUALLY(unix_sockets() == 1);
}

static void *resolve_while_cancelled(void *av)
{
	fi_addr_t addrs[2];

	OK(pthread_cancel(pthread_self()));
	/* The second fails, and is logged. */
	if (fi_av_insertsym(av, "127.0.0.1", 1, "7001", 2, addrs, 0, NULL) != 1 ||
	    fi_av_insert(av, &(struct ud_addr){ 0 }, 1, addrs, 0, NULL) != 0)
		return NULL;
	pthread_testcancel();
	return NULL;
}

TEST(owner_is_asked_to_the_end_by_a_cancelled_thread, .env = { "FI_LOG_LEVEL=warn" })
{
	CHECK_EQ(join_thread(start_thread(resolve_while_cancelled, serve("7001")->av)), PTHREAD_CANCELED);
}
