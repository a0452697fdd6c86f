/* Point to point from 0 bytes to 4 MiB, collectives, and sends just before MPI_Finalize. */
#include "checked.h"

enum { LARGEST = 4 << 20, BLOCK = 20000, LAST_MESSAGES = 32, LAST_SIZE = 1024 };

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

void point_to_point(void)
{
	/* On both sides of rxm's limits: inject, eager (16 KiB), segmented (128 KiB). */
	static const int sizes[] = { 0, 1, 8, 192, 193, 4096, 16384, 16385, 131072, 131073,
				     1 << 20, 1 << 20, LARGEST };

	for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
		pass_round_the_ring(sizes[i], i);
}

void collectives(void)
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
void last_words(void)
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
