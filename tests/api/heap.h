/* Counts the use of the heap by the whole process. Under valgrind, every count is zero. */
#pragma once

#include <stdint.h>

struct heap {
	int64_t allocations; /* so far */
	int64_t blocks, bytes; /* held now */
};
struct heap heap(void);

/* As ulimit -v, with room for about this many more bytes; with 0, as it was. */
void limit_growth(uint64_t bytes);
