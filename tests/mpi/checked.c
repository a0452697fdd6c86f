/* An MPI program that checks every byte it receives: point to point from 0
 * bytes to 4 MiB, collectives, and a send just before MPI_Finalize. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { LARGEST = 4 << 20, BLOCK = 20000, LAST_MESSAGES = 32, LAST_SIZE = 1024 };

static int rank, ranks;

static void require(int holds, const char *what, long detail)
{
	if (holds)
		return;
	fprintf(stderr, "rank %d: %s (%ld)\n", rank, what, detail);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Mapped anew for each use, mostly at an address just unmapped, so that a stale
 * cached registration would show as wrong data. */
static uint8_t *map(size_t size)
{
	void *buffer = mmap(NULL, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	require(buffer != MAP_FAILED, "mmap failed", size);
	return buffer;
}

static void unmap(uint8_t *buffer, size_t size)
{
	munmap(buffer, size + 1);
}

static uint8_t pattern(size_t offset, int seed)
{
	return offset + (offset >> 8) * 7 + (offset >> 16) * 13 + seed * 31 + 1;
}

static void fill(uint8_t *buffer, size_t size, int seed)
{
	for (size_t i = 0; i < size; i++)
		buffer[i] = pattern(i, seed);
}

static void verify(const uint8_t *buffer, size_t size, int seed, const char *what)
{
	size_t i = 0;

	while (i < size && buffer[i] == pattern(i, seed))
		i++;
	require(i == size, what, i);
}

static void pass_round_the_ring(int size, int round)
{
	int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks, count;
	uint8_t *out = map(size), *in = map(size);
	MPI_Status status;

	fill(out, size, rank + round * ranks);
	MPI_Sendrecv(out, size, MPI_BYTE, next, round, in, size, MPI_BYTE, MPI_ANY_SOURCE, round,
		     MPI_COMM_WORLD, &status);
	MPI_Get_count(&status, MPI_BYTE, &count);
	require(count == size, "wrong length", count);
	require(status.MPI_SOURCE == previous, "wrong sender", status.MPI_SOURCE);
	verify(in, size, previous + round * ranks, "wrong byte from the ring");
	unmap(in, size);
	unmap(out, size);
}

static void point_to_point(void)
{
	/* On both sides of rxm's limits: inject, eager (16 KiB), segmented (128 KiB). */
	static const int sizes[] = { 0, 1, 8, 192, 193, 4096, 16384, 16385, 131072, 131073,
				     1 << 20, 1 << 20, LARGEST };

	for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
		pass_round_the_ring(sizes[i], i);
}

static void collectives(void)
{
	size_t size = (size_t)ranks * BLOCK;
	uint8_t *out = map(size), *in = map(size);
	long mine = rank + 1, sum = 0;

	MPI_Allreduce(&mine, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	require(sum == ranks * (ranks + 1L) / 2, "wrong sum", sum);

	fill(out, size, rank);
	MPI_Bcast(out, size, MPI_BYTE, ranks - 1, MPI_COMM_WORLD);
	verify(out, size, ranks - 1, "wrong byte from the broadcast");

	for (int peer = 0; peer < ranks; peer++)
		fill(out + peer * BLOCK, BLOCK, rank * ranks + peer);
	MPI_Alltoall(out, BLOCK, MPI_BYTE, in, BLOCK, MPI_BYTE, MPI_COMM_WORLD);
	for (int peer = 0; peer < ranks; peer++)
		verify(in + peer * BLOCK, BLOCK, peer * ranks + rank, "wrong byte from all-to-all");

	MPI_Barrier(MPI_COMM_WORLD);
	unmap(in, size);
	unmap(out, size);
}

/* The senders go straight on to MPI_Finalize, with these still in flight. */
static void last_words(void)
{
	uint8_t message[LAST_SIZE];

	for (int i = 0; i < LAST_MESSAGES; i++) {
		int size = i % 2 ? 8 : LAST_SIZE;

		if (rank != 0) {
			fill(message, size, rank + i);
			MPI_Send(message, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
			continue;
		}
		for (int peer = 1; peer < ranks; peer++) {
			MPI_Recv(message, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
			verify(message, size, peer + i, "wrong byte in a last message");
		}
	}
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	point_to_point();
	collectives();
	last_words();
	MPI_Finalize();
	if (rank == 0)
		printf("checked %d ranks\n", ranks);
	return 0;
}
