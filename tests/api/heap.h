/* Counts the use of the heap by the whole process. Under valgrind, every count is zero. */
#pragma once

#include <stdint.h>

struct heap {
	int64_t allocations; /* so far */
	int64_t blocks, bytes; /* held now */
};
struct heap heap(void);
