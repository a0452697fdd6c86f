/* Keeps the books that ledger.h describes. */
#include "ledger.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "profile.h"

/* Tallies are handed out in a circle: counts are exact unless a thread outlives this many. */
#define TALLIES 1024
/* Keeps objects that different threads drive off each other's cache lines. */
#define OBJECT_PADDING 128

#define CALL_NAME(name) #name,
#define PLUS_ONE(name) +1
static const char *const call_names[] = { SIMNIC_WORK_CALLS(CALL_NAME)
						  SIMNIC_OTHER_CALLS(CALL_NAME) };
enum { WORK_CALLS = SIMNIC_WORK_CALLS(PLUS_ONE) };

__thread struct tally *thread_tally;
atomic_bool failure_armed, device_dead;

static struct tally tallies[TALLIES];
static atomic_uint tallies_claimed;
static _Atomic uint64_t violations, heap_bytes, allocations, live[SIMNIC_ANY_OBJECT];
static struct {
	atomic_uint kind;
	atomic_int error;
	_Atomic int64_t countdown;
	const char *_Atomic fired;
} failure;

struct tally *claim_tally(void)
{
	return thread_tally = &tallies[tallies_claimed++ % TALLIES];
}

static unsigned tallies_in_use(void)
{
	unsigned claimed = tallies_claimed;

	return claimed < TALLIES ? claimed : TALLIES;
}

static bool is_work_call(unsigned kind)
{
	return kind < WORK_CALLS;
}

void arm_failure(enum simnic_call kind, uint64_t nth, int error)
{
	failure_armed = false;
	failure.kind = kind;
	failure.error = error ? error : EIO;
	failure.countdown = (int64_t)nth;
	failure.fired = NULL;
	failure_armed = nth > 0;
}

int injected_failure(enum simnic_call kind)
{
	bool wanted = failure.kind == SIMNIC_ANY_CALL ? is_work_call(kind) : failure.kind == kind;

	if (!wanted || --failure.countdown != 0)
		return 0;
	failure_armed = false;
	failure.fired = call_names[kind];
	return fail_code(failure.error);
}

const char *failed_call(void)
{
	return failure.fired;
}

int enter(enum simnic_call kind)
{
	profile_load();
	int error = enter_fast(kind);

	if (!error && device_dead && is_work_call(kind) && kind != SIMNIC_getifaddrs)
		return fail_code(EIO);
	return error;
}

uint64_t counter_total(unsigned counter)
{
	uint64_t total = 0;

	for (unsigned i = 0; i < tallies_in_use(); i++)
		total += tallies[i].counters[counter];
	return total;
}

uint64_t call_total(enum simnic_call kind)
{
	uint64_t total = 0;

	if (kind != SIMNIC_ANY_CALL)
		return counter_total(kind);
	for (unsigned each = 0; is_work_call(each); each++)
		total += counter_total(each);
	return total;
}

void await_dma(void)
{
	for (unsigned i = 0; i < tallies_in_use(); i++) {
		uint64_t epoch = tallies[i].dma_epoch;

		while (epoch % 2 && tallies[i].dma_epoch == epoch)
			sched_yield();
	}
}

int violation(int error, const char *format, ...)
{
	char text[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fprintf(stderr, "simnic: violation: %s\n", text);
	violations++;
	return fail_code(error);
}

uint64_t violation_total(void)
{
	return violations;
}

void *heap_alloc(size_t size)
{
	void *block = malloc(size);

	if (!block) {
		perror("simnic");
		abort();
	}
	heap_bytes += malloc_usable_size(block);
	allocations++;
	return block;
}

void *heap_zalloc(size_t size)
{
	return memset(heap_alloc(size), 0, size);
}

void heap_free(void *block)
{
	heap_bytes -= malloc_usable_size(block);
	free(block);
}

uint64_t heap_total(void)
{
	return heap_bytes;
}

uint64_t allocation_total(void)
{
	return allocations;
}

void count_live(enum simnic_object kind, int change)
{
	live[kind] += change;
}

void *object_new(enum simnic_object kind, size_t size)
{
	bool written_per_message = kind == SIMNIC_QP || kind == SIMNIC_CQ || kind == SIMNIC_SRQ;

	count_live(kind, 1);
	return heap_zalloc(size + (written_per_message ? OBJECT_PADDING : 0));
}

void object_free(enum simnic_object kind, void *object)
{
	count_live(kind, -1);
	heap_free(object);
}

uint64_t live_total(enum simnic_object kind)
{
	uint64_t total = 0;

	if (kind != SIMNIC_ANY_OBJECT)
		return live[kind];
	for (unsigned each = 0; each < SIMNIC_ANY_OBJECT; each++)
		total += live[each];
	return total;
}
