/* Numbers for QPs and memory keys, looked up in constant time with no lock.
 * Slots are never freed, so a stale number finds a slot that it can safely inspect. */
#ifndef TABLE_H
#define TABLE_H

#include <pthread.h>

#include "ledger.h"

/* A number is 24 bits: a generation above a slot index. */
#define INDEX_BITS 17
#define TABLE_SLOTS (1u << INDEX_BITS)
#define CHUNK_SLOTS 256u

/* The first member of every slot. */
struct slot {
	uint32_t number;
	struct slot *next_free;
};

struct table {
	char *_Atomic chunks[TABLE_SLOTS / CHUNK_SLOTS];
	size_t slot_size;
	pthread_mutex_t lock;
	atomic_uint used;
	struct slot *free;
};

#define TABLE_OF(type) { .slot_size = sizeof(type), .lock = PTHREAD_MUTEX_INITIALIZER }

/* Takes the slot released last, under its old number if asked. NULL if the table is full. */
void *table_claim(struct table *table, bool keep_number);
void table_release(struct table *table, struct slot *slot);

/* The only slot that could hold this number, or NULL. */
static inline void *table_slot(struct table *table, uint32_t number)
{
	uint32_t index = number % TABLE_SLOTS;
	char *chunk = peek(table->chunks[index / CHUNK_SLOTS]);

	return chunk ? chunk + index % CHUNK_SLOTS * table->slot_size : NULL;
}

#endif
