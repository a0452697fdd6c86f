/* Tagged messages, as libfabric's RDM endpoints and UCX's workers both offer them. A program is
 * linked with tagged_fabric.c or with tagged_ucx.c, and the rounds are the same on both. */
#ifndef BENCH_TAGGED_H
#define BENCH_TAGGED_H

#include <netinet/in.h>
#include <stdint.h>

#include "bench.h"

struct end;

struct buffer {
	char *memory;
	size_t size;
	void *descriptor;
};

/* Opens the domain or context that all ends share. */
void prepare_ends(const struct job *job);
struct end *open_end(void);
/* How `end` names `other` in a send. */
uint64_t name_peer(struct end *end, struct end *other);
/* The two halves of that, which only libfabric's ends have. */
struct sockaddr_in address_of(struct end *end);
uint64_t name_address(struct end *end, const struct sockaddr_in *address);
/* Makes `count` names for hosts to which nothing is sent. */
void name_strangers(struct end *end, unsigned count);
void *register_readable(void *memory, size_t size);

/* False if it must be tried again after some progress. */
bool send_tagged(struct end *end, uint64_t peer, struct buffer buffer, uint64_t tag, bool inject);
void receive_tagged(struct end *end, struct buffer buffer, uint64_t tag);
/* Each makes progress once, and gives how many operations completed. An inject never does. */
unsigned reap_sends(struct end *end, unsigned most);
unsigned reap_receives(struct end *end, unsigned most);

/* Exchanges a message each way, and gives the name that each has for the other. */
struct names {
	uint64_t of_second, of_first;
};
struct names connect_ends(struct end *first, struct end *second);

#endif
