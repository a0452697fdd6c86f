#include "names.h"

int client(void)
{
	struct name listener = socket_name("127.0.0.1", name_server_port());
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	OK(connect(fd, (struct sockaddr *)listener.bytes, listener.len));
	return fd;
}

void put(int fd, const void *bytes, size_t len)
{
	tell((struct peer){ .fd = fd }, bytes, len);
}

ssize_t ask(struct message *message, size_t len)
{
	int fd = client();

	put(fd, message, len);
	shutdown(fd, SHUT_WR);
	ssize_t got = recv(fd, message, sizeof(*message), MSG_WAITALL);

	close(fd);
	return got < 0 && errno == ECONNRESET ? 0 : got;
}

bool is_listed(int32_t service)
{
	struct message message = { .op = QUERY, .service = service };
	ssize_t got = ask(&message, QUERY_LEN);

	CHECK_EQ(message.op, ACK);
	CHECK_EQ(got, message.status ? HEADER_LEN : sizeof(message));
	return !message.status;
}

void change(uint8_t op, int32_t service)
{
	struct message message = { .op = op, .service = service, .addr.qpn = 77 };

	CHECK_EQ(ask(&message, sizeof(message)), 0);
}

int resolve_status(const char *node, const char *service)
{
	return getinfo_status(hints_for(FI_EP_DGRAM, DEFAULTS), node, service, 0);
}

struct side *serve(const char *service)
{
	return open_dgram(OPTS(.service = service));
}
