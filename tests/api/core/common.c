/* Addresses, flagged posts and threads for the core and source cases. */
#include <stdarg.h>

#include "core/common.h"

enum fi_ep_type type_of_row(size_t row)
{
	return row % 2 && device_has(DEV_DATAGRAMS) ? FI_EP_DGRAM : FI_EP_MSG;
}

bool shared_if(bool wanted)
{
	return wanted && device_has(DEV_SHARED_RECEIVES);
}

void check_refused(const char *file, int line, const char *text, ssize_t result)
{
	check_order(file, line, text, result, "<=", -1);
	check_order(file, line, text, result, "!=", -FI_EAGAIN);
	check_order(file, line, text, result, "!=", -FI_EOTHER);
}

struct ud_addr *ud_of(struct name *name)
{
	CHECK_EQ(name->len, sizeof(struct ud_addr));
	return (struct ud_addr *)name->bytes;
}

struct name socket_name(const char *ip, int port)
{
	struct sockaddr_in in = { .sin_family = AF_INET, .sin_port = htons(port) };
	struct sockaddr_in6 in6 = { .sin6_family = AF_INET6, .sin6_port = htons(port) };
	struct name name = { 0 };

	if (inet_pton(AF_INET, ip, &in.sin_addr) == 1) {
		memcpy(name.bytes, &in, name.len = sizeof(in));
	} else {
		CHECK_EQ(inet_pton(AF_INET6, ip, &in6.sin6_addr), 1);
		memcpy(name.bytes, &in6, name.len = sizeof(in6));
	}
	return name;
}

int port_of(const void *sockaddr)
{
	/* Both families keep the port in the same place. */
	CHECK(sockaddr);
	return ntohs(((const struct sockaddr_in *)sockaddr)->sin_port);
}

const char *ip_of(const void *sockaddr)
{
	const struct sockaddr_in *in = sockaddr;
	const struct sockaddr_in6 *in6 = sockaddr;

	CHECK(sockaddr);
	return inet_ntop(in->sin_family,
			 in->sin_family == AF_INET ? (const void *)&in->sin_addr : &in6->sin6_addr,
			 zeroed(INET6_ADDRSTRLEN), INET6_ADDRSTRLEN);
}

void check_same_name(struct name actual, struct name expected)
{
	CHECK_EQ(actual.len, expected.len);
	CHECK_MEM(actual.bytes, expected.bytes, expected.len);
}

char *text(const char *format, ...)
{
	char *string = zeroed(256);
	va_list args;

	va_start(args, format);
	vsnprintf(string, 256, format, args);
	va_end(args);
	return string;
}

int getinfo_status(const struct fi_info *hints, const char *node, const char *service,
		   uint64_t flags)
{
	struct fi_info *info = NULL;
	int status = fi_getinfo(API_VERSION, node, service, flags, hints, &info);

	CHECK_EQ(!info, !!status);
	fi_freeinfo(info);
	return status;
}

struct name lookup(struct fid_av *av, fi_addr_t addr)
{
	struct name name = { .len = sizeof(name.bytes) };

	OK(fi_av_lookup(av, addr, name.bytes, &name.len));
	return name;
}

uint64_t remote(struct side *side, size_t at)
{
	return (uintptr_t)side->buf + at;
}

static ssize_t post_with(typeof(fi_sendmsg) *post, struct side *side, size_t at, size_t len,
			 void *context, uint64_t flags)
{
	struct iovec iov = { side->buf + at, len };
	struct fi_msg msg = { &iov, &side->desc, 1, side->peer, context, 0 };

	return post(side->ep, &msg, flags);
}

ssize_t send_with(struct side *side, size_t at, size_t len, void *context, uint64_t flags)
{
	return post_with(fi_sendmsg, side, at, len, context, flags);
}

ssize_t recv_with(struct side *side, size_t at, size_t len, void *context, uint64_t flags)
{
	return post_with(fi_recvmsg, side, at, len, context, flags);
}

void send_byte(struct side *side, struct fid_ep *ep, fi_addr_t to, uint8_t byte)
{
	side->buf[0] = byte;
	OK(fi_send(ep, side->buf, 1, side->desc, to, ep));
	expect_completion(side->txcq, ep);
}

fi_addr_t exchange(struct side *side, struct peer other, size_t len)
{
	uint8_t *in = side->buf + BUF_SIZE / 2;

	fill(side->buf, len, len);
	memset(in, 0, side->prefix + len);
	post_recv(side, BUF_SIZE / 2, side->prefix + len, CTX(1));
	meet(other);
	post_send(side, 0, len, CTX(2));
	expect_completion(side->txcq, CTX(2));
	fi_addr_t source = expect_source(side->rxcq, CTX(1));

	CHECK_FILLED(in + side->prefix, len, len);
	return source;
}

void read_entries(struct fid_cq *cq, void *buf, size_t size, size_t count)
{
	for (ssize_t got; count; count -= got, buf = (char *)buf + got * size) {
		EVENTUALLY((got = fi_cq_read(cq, buf, count)) != -FI_EAGAIN);
		CHECK_GE(got, 1);
		CHECK_LE(got, count);
	}
}

pthread_t start_thread(void *(*body)(void *), void *argument)
{
	pthread_t thread;

	OK(pthread_create(&thread, NULL, body, argument));
	return thread;
}

void *join_thread(pthread_t thread)
{
	void *result;

	OK(pthread_join(thread, &result));
	return result;
}

bool listens_on(int port)
{
	struct name server = socket_name("127.0.0.1", port);
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	bool accepted = !connect(fd, (struct sockaddr *)server.bytes, server.len);

	close(fd);
	return accepted;
}

const char *unreachable_addr(void)
{
	/* A guest has no route beyond its own link. */
	require(DEV_CLOSED_NETWORK);
	return on_sim() ? SIMNIC_UNREACHABLE_ADDR : "198.51.100.99";
}
