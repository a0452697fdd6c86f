/* Hands out and takes back the slots of a table. */
#include "table.h"

/* Generations run from 1 to here, which avoids the special QP numbers 0, 1 and 0xffffff. */
#define LAST_GENERATION 126

static struct slot *unused_slot(struct table *table)
{
	uint32_t index = table->used;

	if (index == TABLE_SLOTS)
		return NULL;
	if (index % CHUNK_SLOTS == 0)
		table->chunks[index / CHUNK_SLOTS] = heap_zalloc(CHUNK_SLOTS * table->slot_size);

	struct slot *slot = table_slot(table, index);

	slot->number = 1u << INDEX_BITS | index;
	table->used++;
	return slot;
}

void *table_claim(struct table *table, bool keep_number)
{
	pthread_mutex_lock(&table->lock);
	struct slot *slot = table->free;

	if (slot) {
		uint32_t generation = (slot->number >> INDEX_BITS) % LAST_GENERATION + 1;

		table->free = slot->next_free;
		if (!keep_number)
			slot->number = generation << INDEX_BITS | slot->number % TABLE_SLOTS;
	} else {
		slot = unused_slot(table);
	}
	pthread_mutex_unlock(&table->lock);
	return slot;
}

void table_release(struct table *table, struct slot *slot)
{
	pthread_mutex_lock(&table->lock);
	slot->next_free = table->free;
	table->free = slot;
	pthread_mutex_unlock(&table->lock);
}
