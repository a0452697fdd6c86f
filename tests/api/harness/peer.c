/* Forked peers, and the channel between two guests. */
#include <netdb.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "harness.h"

enum role role;
struct peer other_guest;

struct peer spawn(void (*body)(struct peer parent))
{
	int ends[2];

	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	pid_t pid = fork();

	CHECK_GE(pid, 0);
	close(ends[pid ? 1 : 0]);
	if (pid)
		return (struct peer){ ends[0], pid };
	body((struct peer){ ends[1], getppid() });
	close_all();
	exit(0);
}

static int reap(struct peer child)
{
	int status;

	CHECK_EQ(waitpid(child.pid, &status, 0), child.pid);
	close(child.fd);
	return status;
}

void join(struct peer child)
{
	CHECK_EQ(reap(child), 0);
}

void kill_peer(struct peer child)
{
	OK(kill(child.pid, SIGKILL));
	CHECK_EQ(reap(child), SIGKILL);
}

void tell(struct peer to, const void *bytes, size_t len)
{
	CHECK_EQ(send(to.fd, bytes, len, MSG_NOSIGNAL), len);
}

void hear(struct peer from, void *bytes, size_t len)
{
	CHECK_EQ(recv(from.fd, bytes, len, MSG_WAITALL), len);
}

void meet(struct peer other)
{
	char token = '.';

	tell(other, &token, 1);
	hear(other, &token, 1);
	CHECK_EQ(token, '.');
}

const char *other_addr(void)
{
	const char *addr = getenv("RUSTVERBS_TEST_PEER");

	CHECK(addr);
	return addr;
}

void link_guests(int port)
{
	struct addrinfo *server, numeric = { .ai_flags = AI_NUMERICHOST };
	char service[8];
	int fd, on = 1;

	snprintf(service, sizeof(service), "%d", port);
	OK(getaddrinfo(role == SERVER ? test_addr() : other_addr(), service, &numeric, &server));
	fd = socket(server->ai_family, SOCK_STREAM, 0);
	if (role == SERVER) {
		int listener = fd;

		OK(setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
		OK(bind(listener, server->ai_addr, server->ai_addrlen));
		OK(listen(listener, 1));
		fd = accept(listener, NULL, NULL);
		close(listener);
	} else {
		/* The case's timeout bounds this wait for the other guest. */
		while (connect(fd, server->ai_addr, server->ai_addrlen))
			sleep_ms(20);
	}
	OK(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
	freeaddrinfo(server);
	other_guest.fd = fd;
}
