/* The books: calls made and failed on request, live objects, heap use and broken rules. */
#ifndef LEDGER_H
#define LEDGER_H

#include <errno.h>
#include <sched.h>
#include <stdatomic.h>

#include "simnic.h"

#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define peek(variable) atomic_load_explicit(&(variable), memory_order_acquire)
#define publish(variable, value) atomic_store_explicit(&(variable), value, memory_order_release)
/* For a counter with one writer at a time, which needs no locked instruction. */
#define bump(counter) publish(counter, peek(counter) + 1)

/* What fills every byte that verbs leaves undefined. */
#define JUNK 0xa5

enum { SEND_COMPLETIONS = SIMNIC_ANY_CALL, RECV_COMPLETIONS, COUNTERS };

/* Each thread counts on cache lines of its own. */
struct tally {
	_Alignas(128) _Atomic uint64_t counters[COUNTERS];
	/* Odd while the thread may be touching registered memory. */
	_Atomic uint64_t dma_epoch;
};

extern __thread struct tally *thread_tally;
extern atomic_bool failure_armed, device_dead;

struct tally *claim_tally(void);
int injected_failure(enum simnic_call kind);

static inline struct tally *tally(void)
{
	return unlikely(!thread_tally) ? claim_tally() : thread_tally;
}

/* Counts a data-path call. Returns the errno with which it must fail, or 0. */
static inline int enter_fast(enum simnic_call kind)
{
	struct tally *mine = tally();

	bump(mine->counters[kind]);
	return unlikely(peek(failure_armed)) ? injected_failure(kind) : 0;
}

/* The same for any other call, which a dead device also fails. Sets errno too. */
int enter(enum simnic_call kind);

void arm_failure(enum simnic_call kind, uint64_t nth, int error);
const char *failed_call(void);
uint64_t counter_total(unsigned counter);
uint64_t call_total(enum simnic_call kind);
/* Returns when every transfer that was under way in another thread has ended. */
void await_dma(void);

/* Counts and prints a broken rule. Sets errno to error and returns it. */
int violation(int error, const char *format, ...) __attribute__((format(printf, 2, 3), cold));
uint64_t violation_total(void);

/* Heap memory that heap_total accounts for. Running out of it ends the process. */
void *heap_alloc(size_t size);
void *heap_zalloc(size_t size);
void heap_free(void *block);
uint64_t heap_total(void);
uint64_t allocation_total(void);

void *object_new(enum simnic_object kind, size_t size);
void object_free(enum simnic_object kind, void *object);
void count_live(enum simnic_object kind, int change);
uint64_t live_total(enum simnic_object kind);

/* The three ways in which the libraries report an errno. */
static inline int fail_code(int error)
{
	return errno = error;
}

static inline int fail_negative(int error)
{
	errno = error;
	return -1;
}

static inline void *fail_null(int error)
{
	errno = error;
	return NULL;
}

/* A data-path lock. It yields because valgrind, or a busy machine, may not be running its owner. */
typedef atomic_bool spinlock;

static inline void spin_lock(spinlock *lock)
{
	while (unlikely(atomic_exchange(lock, true)))
		sched_yield();
}

static inline void spin_unlock(spinlock *lock)
{
	publish(*lock, false);
}

#endif
