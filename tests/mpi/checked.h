/* What the parts of the MPI test program share. */
#pragma once

#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

#define LENGTH(array) (sizeof(array) / sizeof(*(array)))
#define NEXT ((rank + 1) % ranks)
#define PREVIOUS ((rank + ranks - 1) % ranks)

extern int rank, ranks;

void require(int holds, const char *what, long detail);
uint8_t *map(size_t size);
void unmap(uint8_t *buffer, size_t size);
void fill(uint8_t *buffer, size_t size, int seed);
void verify(const uint8_t *buffer, size_t size, int seed, const char *what);

void point_to_point(void), collectives(void), last_words(void);
void matching(void), truncation(void), threads(void), one_sided(void);
