/* Small helpers that the core and source cases share. */
#pragma once

#include <arpa/inet.h>
#include <stdio.h>

#include "harness.h"

/* A datagram endpoint's address, as stock verbs lays it out. */
struct ud_addr {
	struct in6_addr gid;
	uint32_t qpn;
	uint16_t lid, pkey, service;
	uint8_t sl, padding[5];
};

/* For tables of rows: datagrams in the odd ones, or connections again where there are none. */
enum fi_ep_type type_of_row(size_t row);
#define EP_TYPES 2
#define FOR_EACH_TYPE(type) for (enum fi_ep_type type = FI_EP_MSG; type <= type_of_row(1); type++)

/* For the .srx of a row, which does without where the device has no shared receive queues. */
bool shared_if(bool wanted);

/* The call fails for good, where the man pages name no code. */
void check_refused(const char *file, int line, const char *text, ssize_t result);
#define REFUSED(call) check_refused(__FILE__, __LINE__, #call, call)

struct ud_addr *ud_of(struct name *name);
struct name socket_name(const char *ip, int port);
int port_of(const void *sockaddr);
void check_same_name(struct name actual, struct name expected);

/* These strings last until the case ends. */
const char *ip_of(const void *sockaddr);
__attribute__((format(printf, 1, 2))) char *text(const char *format, ...);

/* fi_getinfo's return code; a result is dropped. */
int getinfo_status(const struct fi_info *hints, const char *node, const char *service,
		   uint64_t flags);
struct name lookup(struct fid_av *av, fi_addr_t addr);

/* The remote address of an offset in the side's buffer. */
uint64_t remote(struct side *side, size_t at);

ssize_t send_with(struct side *side, size_t at, size_t len, void *context, uint64_t flags);
ssize_t recv_with(struct side *side, size_t at, size_t len, void *context, uint64_t flags);

/* Sends one byte from the endpoint and waits for the transmit completion. */
void send_byte(struct side *side, struct fid_ep *ep, fi_addr_t to, uint8_t byte);

/* Sends len bytes to the other process while receiving as many; returns their source. */
fi_addr_t exchange(struct side *side, struct peer other, size_t len);

/* Reads until count entries of the given size are in buf, however they are batched. */
void read_entries(struct fid_cq *cq, void *buf, size_t size, size_t count);

pthread_t start_thread(void *(*body)(void *), void *argument);
void *join_thread(pthread_t thread);

/* Whether a TCP connection to this port on the loopback interface is accepted. */
bool listens_on(int port);

/* An address that the rig cannot resolve, and to which no packet leaves it. */
const char *unreachable_addr(void);

/* Declares name##_msg and name##_dgram, which pass their way to open a pair. */
#define TEST_BOTH(id, ...)                                              \
	static void id(struct pair (*open_pair)(const struct opts *));  \
	TEST(id##_msg, __VA_ARGS__) { id(msg_pair); }                   \
	TEST(id##_dgram, __VA_ARGS__) { id(dgram_pair); }               \
	static void id(struct pair (*open_pair)(const struct opts *))
