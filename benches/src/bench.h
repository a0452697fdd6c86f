/* The benchmark's parts: workloads, the two interfaces that carry them, and the measures. */
#ifndef BENCH_H
#define BENCH_H

#include <stdbool.h>
#include <stddef.h>

#define MESSAGE_BYTES 8
#define WINDOW 32
#define GRH_BYTES 40
/* One message's buffer. The first WINDOW of them receive, and the next one sends. */
#define SLOT_BYTES 64
#define MEMORY_BYTES 4096

/* A round posts its receives, then its sends, then reads the transmit and the receive CQ. */
struct workload {
	const char *name;
	/* In a round. With none, a round is one read of an empty CQ. */
	unsigned messages;
	bool datagram, shared_receives;
	enum { BY_SEND, BY_INJECT, BY_CHAIN } send;
	enum { BY_READ, BY_READFROM, BY_READFROMCONN } read;
};

/* From the command line, as WORKLOAD/THREADING[/PEERS]. */
struct job {
	const char *label;
	struct workload workload;
	bool thread_safe;
	/* Connections, or address vector entries. */
	unsigned peers;
};

/* A link is a sender and a receiver in this process, with CQs of their own. */
struct interface {
	/* Opens a domain, which the links opened after it share. */
	void (*prepare)(const struct job *job);
	void *(*open)(const struct job *job);
	void (*post)(void *link);
	/* Collects the round's completions. False if that took more than one read of each CQ. */
	bool (*reap)(void *link);
};

extern const struct interface libfabric, raw_verbs;

typedef void measure(const struct interface *interface, const struct job *job);
measure count_instructions, time_messages, count_device_work, time_threads, weigh_peers,
	time_getinfo;

_Noreturn void fail(const char *what, long code);
void *zeroed(size_t size);

/* For calls that return a negative error code. */
#define MUST(call)                                                                                 \
	({                                                                                         \
		long result = (call);                                                              \
		if (__builtin_expect(result < 0, 0))                                               \
			fail(#call, result);                                                       \
		result;                                                                            \
	})

#endif
