/* The command line: bench [--raw] MEASURE WORKLOAD/THREADING[/NUMBER]...
 * FI_PROVIDER picks the provider. Each result is a line of METRIC/JOB and a number. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench.h"

#define LENGTH(array) (sizeof(array) / sizeof(*(array)))

static const struct workload workloads[] = {
	{ "single", .messages = 1 },
	{ "window", .messages = WINDOW },
	{ "inject", WINDOW, .send = BY_INJECT },
	{ "dgram", WINDOW, .datagram = true },
	{ "idle", .messages = 0 },
	{ "more", WINDOW, .send = BY_CHAIN },
	{ "shared", WINDOW, .shared_receives = true },
	{ "fromconn", WINDOW, .shared_receives = true, .read = BY_READFROMCONN },
	{ "shared-from", WINDOW, .shared_receives = true, .read = BY_READFROM },
	{ "dgram-from", WINDOW, .datagram = true, .read = BY_READFROM },
	{ "dgram-ranks", WINDOW, .datagram = true, .ranks = true },
	{ "tagged-single", 1, .tagged = true },
	{ "tagged-window", WINDOW, .tagged = true },
	{ "tagged-inject", WINDOW, .tagged = true, .send = BY_INJECT },
	{ "tagged-unexpected", WINDOW, .tagged = true, .unexpected = true },
	{ "tagged-large", 1, .tagged = true, .readable = true, .counted = BYTES, .number = 256 << 10 },
	{ "tagged-deep", 1, .tagged = true, .counted = IDLE_RECEIVES, .number = 1000 },
	{ "tagged-idle", 0, .tagged = true },
	{ "tagged-directed", 1, .tagged = true, .directed = true },
	{ "tagged-backlog", 1, .tagged = true, .unexpected = true, .counted = IDLE_MESSAGES, .number = 1000 },
	{ "tagged-peers", 1, .tagged = true, .shared_receives = true, .crowd = true },
	{ "tagged-unregistered", 1, .tagged = true, .counted = BYTES, .number = 1 << 20 },
	{ "tagged-cold", 1, .tagged = true, .cold = true, .counted = BYTES, .number = 1 << 20 },
};

static const struct {
	const char *name;
	measure *run;
} measures[] = {
	{ "instructions", count_instructions }, { "time", time_messages },
	{ "device", count_device_work },	{ "threads", time_threads },
	{ "peers", weigh_peers },		{ "getinfo", time_getinfo },
	{ "register", time_registration },	{ "endpoints", weigh_endpoints },
	{ "addresses", weigh_addresses },	{ "copies", time_copies },
};

void fail(const char *what, long code)
{
	fprintf(stderr, "bench: %s: %s\n", what, strerror((int)labs(code)));
	_exit(1);
}

void *zeroed(size_t size)
{
	size_t page = getpagesize();
	void *memory = aligned_alloc(page, (size + page - 1) / page * page);

	if (!memory)
		fail("aligned_alloc", ENOMEM);
	return memset(memory, 0, size);
}

static struct job parse_job(const char *label)
{
	struct job job = { .label = label, .peers = 1, .bytes = MESSAGE_BYTES };
	unsigned *counted[] = { &job.peers, &job.bytes, &job.idle_receives, &job.idle_messages };
	char name[32], threading[8];
	unsigned number = 0;

	if (sscanf(label, "%31[^/]/%7[^/]/%u", name, threading, &number) < 2)
		fail(label, EINVAL);
	job.thread_safe = !strcmp(threading, "safe");
	for (size_t i = 0; i < LENGTH(workloads); i++)
		if (!strcmp(workloads[i].name, name))
			job.workload = workloads[i];
	if (!job.workload.name || (!job.thread_safe && strcmp(threading, "domain")))
		fail(label, EINVAL);
	*counted[job.workload.counted] = number ?: job.workload.number ?: 1;
	return job;
}

static const struct interface *interface_of(const struct workload *workload)
{
	return workload->crowd ? &crowd_rounds : workload->tagged ? &tagged_rounds : &libfabric;
}

int main(int argc, char **argv)
{
	bool raw = argc > 1 && !strcmp(argv[1], "--raw");
	char **word = argv + 1 + raw;
	measure *run = NULL;

	for (size_t i = 0; *word && i < LENGTH(measures); i++)
		if (!strcmp(measures[i].name, *word))
			run = measures[i].run;
	if (!run)
		fail("usage: bench [--raw] MEASURE WORKLOAD/domain|safe[/NUMBER]...", EINVAL);
	while (*++word) {
		struct job job = parse_job(*word);

		run(raw ? &raw_verbs : interface_of(&job.workload), &job);
	}
	/* Nothing was closed, and some releases' destructors do not expect that. */
	fflush(stdout);
	_exit(0);
}
