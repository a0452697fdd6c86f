/* Stands in front of glibc's allocator, for this program and every library that it loads. */
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "harness.h"
#include "heap.h"

void *__libc_malloc(size_t size), *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size), *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *block);

static _Atomic int64_t allocations, blocks, bytes;

struct heap heap(void)
{
	return (struct heap){ allocations, blocks, bytes };
}

static void *account(void *block, int sign)
{
	if (block) {
		allocations += sign > 0;
		blocks += sign;
		bytes += sign * (int64_t)malloc_usable_size(block);
	}
	return block;
}

void *malloc(size_t size)
{
	return account(__libc_malloc(size), 1);
}

void *calloc(size_t count, size_t size)
{
	return account(__libc_calloc(count, size), 1);
}

void *realloc(void *block, size_t size)
{
	void *moved = __libc_realloc(account(block, -1), size);

	account(moved || !size ? moved : block, 1);
	return moved;
}

void *memalign(size_t alignment, size_t size)
{
	return account(__libc_memalign(alignment, size), 1);
}

void *aligned_alloc(size_t alignment, size_t size)
{
	return memalign(alignment, size);
}

int posix_memalign(void **block, size_t alignment, size_t size)
{
	return (*block = memalign(alignment, size)) ? 0 : ENOMEM;
}

void free(void *block)
{
	__libc_free(account(block, -1));
}

void limit_growth(uint64_t bytes)
{
	static struct rlimit usual;
	unsigned long pages;
	FILE *statm;

	if (!usual.rlim_max)
		OK(getrlimit(RLIMIT_AS, &usual));
	OK(setrlimit(RLIMIT_AS, &usual));
	if (!bytes)
		return;
	statm = fopen("/proc/self/statm", "r");
	CHECK_EQ(fscanf(statm, "%lu", &pages), 1);
	fclose(statm);
	OK(setrlimit(RLIMIT_AS, &(struct rlimit){ pages * getpagesize() + bytes, usual.rlim_max }));
}
