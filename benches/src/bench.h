/* The benchmark's parts: workloads, the interfaces that carry them, and the measures. */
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
	/* The made-up datagram addresses come in runs of WINDOW on one host, as a job's ranks do. */
	bool ranks;
	enum { BY_SEND, BY_INJECT, BY_CHAIN } send;
	enum { BY_READ, BY_READFROM, BY_READFROMCONN } read;

	/* The rest is for RDM endpoints. */
	bool tagged;
	/* The sends come before the receives. */
	bool unexpected;
	/* Each receive names its sender, as most of an MPI library's do. */
	bool directed;
	/* The buffers are in regions that the peer may read. */
	bool readable;
	/* Each message has buffers that are in no cache. */
	bool cold;
	/* The rounds are between one endpoint and each of its peers in turn, first one way and then back. */
	bool crowd;
	/* What the job's number counts, and its default. */
	enum { PEERS, BYTES, IDLE_RECEIVES, IDLE_MESSAGES } counted;
	unsigned number;
};

/* From the command line, as WORKLOAD/THREADING[/NUMBER]. */
struct job {
	const char *label;
	struct workload workload;
	bool thread_safe;
	/* Connections or address vector entries, and the size of a message. */
	unsigned peers, bytes;
	/* Receives and unexpected messages with other tags, which never match. */
	unsigned idle_receives, idle_messages;
};

/* A link is a sender and a receiver in this process, with CQs of their own. */
struct interface {
	/* Opens a domain, which the links opened after it share. */
	void (*prepare)(const struct job *job);
	void *(*open)(const struct job *job);
	void (*post)(void *link);
	/* Collects the round's completions. Gives how often that read each CQ. */
	unsigned (*reap)(void *link);
};

extern const struct interface tagged_rounds;

typedef void measure(const struct interface *interface, const struct job *job);
measure count_instructions, time_messages, count_device_work, time_threads, weigh_peers,
	weigh_endpoints, weigh_addresses, time_copies;

/* Absent beside UCX, whose own libibverbs cannot share a process with the system's libfabric. */
extern const struct interface libfabric __attribute__((weak)), raw_verbs __attribute__((weak)),
	crowd_rounds __attribute__((weak));
__attribute__((weak)) measure time_getinfo, time_registration;

/* Sleeps while instructions are counted, so that the device is done before the next read. */
void let_device_work(void);
double now_ns(void);
double resident_bytes(void);
double heap_bytes(void);
const struct simnic *need_simnic(void);
void report(const char *metric, const struct job *job, double value);
/* A timing is the median of this many slices, so that a pre-empted one does not count. */
#define SLICES 15
double median(double slices[SLICES]);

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
