/* The ways of measuring a workload: instructions, time, device work, threads and memory. */
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include "bench.h"
#include "clock.h"
#include "simnic.h"

#define SLICE_NS 2e6
#define THREAD_SLICE_NS 10e6

static unsigned pause_us;

void let_device_work(void)
{
	if (pause_us)
		usleep(pause_us);
}

void report(const char *metric, const struct job *job, double value)
{
	printf("%s/%s %.4f\n", metric, job->label, value);
}

static unsigned per_round(const struct job *job)
{
	return job->workload.messages ?: 1;
}

static void *start(const struct interface *interface, const struct job *job)
{
	interface->prepare(job);
	return interface->open(job);
}

/* Returns how often each CQ was read. */
static unsigned run(const struct interface *interface, void *link, unsigned rounds)
{
	unsigned reads = 0;

	while (rounds--) {
		interface->post(link);
		let_device_work();
		reads += interface->reap(link);
	}
	return reads;
}

/* Enough rounds to use every connection, and to go round a default queue twice. */
static unsigned full_cycle(const struct job *job)
{
	unsigned connections = job->workload.shared_receives ? job->peers : 1;

	if (job->bytes > 4096)
		return (4 << 20) / job->bytes / per_round(job) + 1;
	/* A round uses one peer in one direction. */
	if (job->workload.crowd)
		return 2 * (384 + connections);
	return (768 + connections) / per_round(job);
}

const struct simnic *need_simnic(void)
{
	return simnic() ?: (fail("this measure needs the simulated NIC", ENODEV), NULL);
}

/*
 * Under callgrind. A run that had to spin is thrown away and repeated with longer pauses. One that
 * needs several reads a round, as a rendezvous does, counts once a longer pause saves none.
 */
void count_instructions(const struct interface *interface, const struct job *job)
{
	void *link = start(interface, job);
	unsigned rounds = full_cycle(job);
	char label[128];

	run(interface, link, rounds);
	pause_us = simnic() ? 0 : 250 * job->workload.messages + job->bytes / 32;
	stop_clock(true);
	CALLGRIND_START_INSTRUMENTATION;
	/* Only in this thread. Another's calls into the driver would be taken off a total that lacks them. */
	CALLGRIND_TOGGLE_COLLECT;
	for (unsigned before = 0, reads;; before = reads, pause_us = 2 * pause_us + 100) {
		CALLGRIND_ZERO_STATS;
		reads = run(interface, link, rounds);
		if (reads == rounds || (job->workload.tagged && (simnic() || reads == before)))
			break;
		if (pause_us > 20000 * per_round(job) + job->bytes)
			fail("waiting for the number of reads to settle", ETIMEDOUT);
	}
	pause_us = 0;
	stop_clock(false);
	snprintf(label, sizeof(label), "%s %u", job->label, rounds * per_round(job));
	CALLGRIND_DUMP_STATS_AT(label);
	CALLGRIND_TOGGLE_COLLECT;
	CALLGRIND_STOP_INSTRUMENTATION;
}

static int ascending(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median(double slices[SLICES])
{
	qsort(slices, SLICES, sizeof(*slices), ascending);
	return slices[SLICES / 2];
}

struct worker {
	const struct interface *interface;
	void *link;
	unsigned rounds;
	pthread_barrier_t *gate;
	double began, ended;
};

static double time_slice(struct worker *worker)
{
	worker->began = now_ns();
	run(worker->interface, worker->link, worker->rounds);
	worker->ended = now_ns();
	return worker->ended - worker->began;
}

/* Warms the link up while finding how many rounds fill a slice. */
static struct worker new_worker(const struct interface *interface, const struct job *job,
				double slice_ns)
{
	struct worker worker = { interface, interface->open(job), .rounds = full_cycle(job) };

	time_slice(&worker);
	while (time_slice(&worker) < slice_ns)
		worker.rounds *= 2;
	return worker;
}

void time_messages(const struct interface *interface, const struct job *job)
{
	double slices[SLICES];

	interface->prepare(job);
	struct worker worker = new_worker(interface, job, SLICE_NS);

	for (int i = 0; i < SLICES; i++)
		slices[i] = time_slice(&worker) / worker.rounds / per_round(job);
	report("ns", job, median(slices));
}

/* Left to itself, the scheduler often keeps two threads that wake each other on one processor. */
static void pin_apart(pthread_t first, pthread_t second)
{
	pthread_t threads[] = { first, second };
	cpu_set_t allowed, one;

	MUST(-pthread_getaffinity_np(first, sizeof(allowed), &allowed));
	for (int cpu = 0, pinned = 0; cpu < CPU_SETSIZE && pinned < 2; cpu++) {
		if (!CPU_ISSET(cpu, &allowed))
			continue;
		CPU_ZERO(&one);
		CPU_SET(cpu, &one);
		MUST(-pthread_setaffinity_np(threads[pinned++], sizeof(one), &one));
	}
}

static void *work_alongside(void *argument)
{
	struct worker *worker = argument;

	for (int i = 0; i < SLICES; i++) {
		pthread_barrier_wait(worker->gate);
		time_slice(worker);
		pthread_barrier_wait(worker->gate);
	}
	return NULL;
}

/* Slices of one thread and of two alternate, on links that share only their domain. */
void time_threads(const struct interface *interface, const struct job *job)
{
	double speedups[SLICES];
	pthread_barrier_t gate;
	pthread_t thread;

	interface->prepare(job);
	struct worker first = new_worker(interface, job, THREAD_SLICE_NS);
	struct worker second = new_worker(interface, job, THREAD_SLICE_NS);

	second.rounds = first.rounds;
	second.gate = &gate;
	MUST(-pthread_barrier_init(&gate, NULL, 2));
	MUST(-pthread_create(&thread, NULL, work_alongside, &second));
	pin_apart(pthread_self(), thread);
	for (int i = 0; i < SLICES; i++) {
		double alone = time_slice(&first);

		pthread_barrier_wait(&gate);
		time_slice(&first);
		pthread_barrier_wait(&gate);

		double began = first.began < second.began ? first.began : second.began;
		double ended = first.ended > second.ended ? first.ended : second.ended;

		speedups[i] = 2 * alone / (ended - began);
	}
	MUST(-pthread_join(thread, NULL));
	report("speedup", job, median(speedups));
}

void count_device_work(const struct interface *interface, const struct job *job)
{
	const struct simnic *nic = need_simnic();
	const unsigned rounds = 1000;
	void *link = start(interface, job);
	uint64_t completions = nic->send_completions(), doorbells = nic->calls(SIMNIC_ibv_post_send);

	run(interface, link, rounds);
	report("completions", job, (double)(nic->send_completions() - completions) / rounds);
	report("doorbells", job, (double)(nic->calls(SIMNIC_ibv_post_send) - doorbells) / rounds);
}

double heap_bytes(void)
{
	struct mallinfo2 heap = mallinfo2();

	return (double)heap.uordblks + heap.hblkhd - need_simnic()->heap_bytes();
}

double resident_bytes(void)
{
	FILE *statm = fopen("/proc/self/statm", "r");
	double pages;

	if (!statm || fscanf(statm, "%*u %lf", &pages) != 1)
		fail("/proc/self/statm", errno);
	fclose(statm);
	return pages * getpagesize();
}

/* What each peer costs beyond a link that has only one, once every connection has been used. */
void weigh_peers(const struct interface *interface, const struct job *job)
{
	struct job smallest = *job;
	double heap[3], resident[3], elapsed = 0;

	smallest.peers = 1;
	run(interface, start(interface, &smallest), full_cycle(&smallest));
	for (int step = 0; step < 3; step++) {
		if (step) {
			const struct job *next = step == 1 ? &smallest : job;
			double began = now_ns();
			void *link = interface->open(next);

			elapsed = now_ns() - began - elapsed;
			run(interface, link, full_cycle(next));
		}
		heap[step] = heap_bytes();
		resident[step] = resident_bytes();
	}
	report("setup-ns", job, elapsed / job->peers);
	report("heap", job, (heap[2] - 2 * heap[1] + heap[0]) / job->peers);
	report("resident", job, (resident[2] - 2 * resident[1] + resident[0]) / job->peers);
}
