/* Automatic control progress: a handshake that needs no read of the EQ, and the thread behind it. */
#include <poll.h>
#include <sys/wait.h>

#include "process.h"
#include "traffic.h"

#define THREAD "rustverbs-cm"

static void ask_automatic(struct fi_info *hints)
{
	hints->domain_attr->control_progress = FI_PROGRESS_AUTO;
}

#define AUTOMATIC OPTS(.tune = ask_automatic)

TEST(progress_is_manual_and_has_no_thread_unless_asked_for)
{
	struct pair p = msg_pair(DEFAULTS);

	CHECK_EQ(p.a->info->domain_attr->control_progress, FI_PROGRESS_MANUAL);
	CHECK_EQ(thread_named(THREAD), 0);
}

TEST(progress_takes_a_client_through_its_whole_connection)
{
	struct side *server = open_server(DEFAULTS);
	struct side *client = open_client(name_of(&server->pep->fid), AUTOMATIC);

	CHECK_EQ(client->info->domain_attr->control_progress, FI_PROGRESS_AUTO);
	start_connect(client, NULL);
	post_recv(client, 0, 8, CTX(1));
	post_recv(client, 0, 8, CTX(2));
	accept_next(server, NULL);
	expect_event(server->eq, FI_CONNECTED, &server->ep->fid);
	send_byte(server, server->ep, 0, 7);
	expect_completion(client->rxcq, CTX(1));
	CLOSE(server->ep);
	expect_cq_error(client->rxcq, CTX(2), FI_ECANCELED);

	expect_event(client->eq, FI_CONNECTED, &client->ep->fid);
	expect_event(client->eq, FI_SHUTDOWN, &client->ep->fid);
	expect_no_event(client->eq);
}

TEST(progress_wakes_a_server_and_ends_its_connections)
{
	struct side *server = open_server(AUTOMATIC);
	struct side *client = open_client(name_of(&server->pep->fid), AUTOMATIC);
	struct pollfd wait = { .events = POLLIN };

	OK(fi_control(&server->eq->fid, FI_GETWAIT, &wait.fd));
	OK(fi_trywait(server->fabric, &(struct fid *){ &server->eq->fid }, 1));
	start_connect(client, NULL);
	CHECK_EQ(poll(&wait, 1, PATIENCE_MS), 1);
	struct fi_info *request = expect_event(server->eq, FI_CONNREQ, &server->pep->fid).info;

	/* A domain that is opened from the request keeps the listener's promise. */
	CHECK_EQ(request->domain_attr->control_progress, FI_PROGRESS_AUTO);
	struct side *worker = open_side_on(request, DEFAULTS);

	OK(fi_accept(enabled_ep(worker, request, NULL), NULL, 0));
	post_recv(worker, 0, 8, CTX(1));
	expect_event(client->eq, FI_CONNECTED, &client->ep->fid);
	CLOSE(client->ep);
	expect_cq_error(worker->rxcq, CTX(1), FI_ECANCELED);
}

TEST(progress_thread_takes_no_signal_and_ends_with_its_last_user)
{
	for (int round = 0; round < 2; round++) {
		struct pair p = msg_pair(AUTOMATIC);
		pid_t thread = thread_named(THREAD);

		CHECK_NE(thread, 0);
		check_takes_no_signal(thread);
		CLOSE(p.b->pep);
		CLOSE(p.a->ep);
		expect_event(p.b->eq, FI_SHUTDOWN, &p.b->ep->fid);
		CHECK_EQ(thread_named(THREAD), thread);
		CLOSE(p.b->ep);
		EVENTUALLY(!thread_named(THREAD));
	}
}

static void connect_unread(void)
{
	struct side *server = open_server(AUTOMATIC);

	start_connect(open_client(name_of(&server->pep->fid), AUTOMATIC), NULL);
	accept_next(server, NULL);
	expect_event(server->eq, FI_CONNECTED, &server->ep->fid);
}

TEST(progress_thread_survives_a_child_that_forks_and_exits, .tags = RXE)
{
	int status;

	connect_unread();
	pid_t child = fork();

	if (!child) {
		/* The child has no such thread, and gets one of its own. */
		CHECK_EQ(thread_named(THREAD), 0);
		connect_unread();
		exit(0);
	}
	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK_EQ(status, 0);
	connect_unread();
}

TEST(progress_thread_serves_endpoints_that_close_in_mid_handshake, .tags = HEAVY)
{
	const struct opts *small = OPTS(.tune = ask_automatic, .tx_size = 4, .rx_size = 4);
	struct side *server = open_server(small);
	struct name name = name_of(&server->pep->fid);
	struct side *client = open_client(name, small);

	CLOSE(server->pep);
	for (int round = 0; round < (on_sim() ? 300 : 30); round++) {
		struct fid_ep *ep = start_connect(client, NULL);

		for (int i = 0; i < round % 8; i++)
			sched_yield();
		CLOSE(ep);
		CHECK(!poll_event(client->eq, &(struct event){ 0 }));
	}
}
