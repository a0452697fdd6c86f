/* A client of stock's name protocol, for this case's own listener on loopback. */
#pragma once

#include "traffic.h"

enum { ADD, DELETE, QUERY, ACK };

struct message {
	uint8_t version, op, reserved[2];
	uint32_t status;
	int32_t service;
	struct ud_addr addr;
};
#define HEADER_LEN offsetof(struct message, service)
#define QUERY_LEN offsetof(struct message, addr)

int client(void);
void put(int fd, const void *bytes, size_t len);

/* Sends len bytes of the message, and replaces it by all that comes back. Returns how much did. */
ssize_t ask(struct message *message, size_t len);
bool is_listed(int32_t service);

/* Adds or deletes a name such as a stock endpoint has. */
void change(uint8_t op, int32_t service);

int resolve_status(const char *node, const char *service);
struct side *serve(const char *service);
