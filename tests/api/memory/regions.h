/* Memory that a case maps itself, and transfers that show which pages a key reaches. */
#pragma once

#include <sys/mman.h>

#include "traffic.h"

/* Whole pages on every architecture, and within a side's buffer. */
#define LEN BUF_SIZE

#define RMA OPTS(.caps = FI_RMA)

/* Private anonymous memory, anywhere or in place of what is at an address. */
void *map(size_t len);
void *map_at(void *addr, size_t len);

/* The key of a registration that is closed again at once. */
uint64_t key_of(struct side *side, void *buf, size_t len, uint64_t access);

/* Side a reads LEN bytes of side b's, which must be those of this seed. */
void check_read(struct pair p, void *buf, uint64_t key, unsigned seed);

/*
 * Moves fresh bytes out of and into LEN bytes of side b's memory as rxm would, with a
 * registration for each transfer, and checks them. Returns the key under which they were read.
 */
uint64_t use(struct pair p, void *buf);

/* Side a's FI_READ or FI_WRITE of side b's memory fails, which ends the connection. */
void check_denied(struct pair p, uint64_t op, void *buf, size_t len, uint64_t key);
