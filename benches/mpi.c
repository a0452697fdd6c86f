/* Latency and streaming between two MPI ranks. Prints lines of METRIC and microseconds a message. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WINDOW = 4, LARGEST = 4 << 20 };

static int rank;
static char *memory;

/* Each gives the number of messages that it moved. */
static int there_and_back(int size)
{
	for (int sender = 0; sender < 2; sender++) {
		if (rank == sender)
			MPI_Send(memory, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
		else
			MPI_Recv(memory, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
	return 2;
}

static int stream(int size)
{
	MPI_Request requests[WINDOW];
	MPI_Status statuses[WINDOW];

	for (int i = 0; i < WINDOW; i++) {
		if (rank == 0)
			MPI_Isend(memory + i * size, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
		else
			MPI_Irecv(memory + i * size, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
	}
	MPI_Waitall(WINDOW, requests, statuses);
	return WINDOW;
}

static void measure(const char *name, int (*round)(int size), int size)
{
	int rounds = size <= 4096 ? 200 : (2 << 20) / size + 1, messages = 0;

	/* The warm-up also fills stock's registration cache. */
	for (int i = 0; i <= rounds / 10; i++)
		round(size);
	MPI_Barrier(MPI_COMM_WORLD);
	double began = MPI_Wtime();

	while (rounds--)
		messages += round(size);
	if (rank == 1)
		printf("us/%s/%d %.2f\n", name, size, (MPI_Wtime() - began) * 1e6 / messages);
}

int main(int argc, char **argv)
{
	static const int sizes[] = { 8, 4096, 65536, 1 << 20, LARGEST };

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	memory = memset(malloc(WINDOW * LARGEST), 1, WINDOW * LARGEST);
	for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
		measure("latency", there_and_back, sizes[i]);
		measure("stream", stream, sizes[i]);
	}
	MPI_Finalize();
	return 0;
}
