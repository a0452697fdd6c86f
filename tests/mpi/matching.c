/* MPI's rules for matching: any-source order, probes, cancel, truncation and threads. */
#include <pthread.h>
#include <stdlib.h>

#include "checked.h"

enum { LARGE = 300000, THREADS = 3 };
/* Longest first, so that a short message could overtake. */
static const int sizes[] = { LARGE, 40000, 40 };

static void require_status(const MPI_Status *status, int source, int tag, int size)
{
	int count;

	MPI_Get_count(status, MPI_BYTE, &count);
	require(status->MPI_SOURCE == source, "wrong sender", status->MPI_SOURCE);
	require(status->MPI_TAG == tag, "wrong tag", status->MPI_TAG);
	require(count == size, "wrong length", count);
}

struct sends {
	uint8_t *buffers[LENGTH(sizes)];
	MPI_Request requests[LENGTH(sizes)];
};

/* One message of each size, whose tag is its place in the order. */
static struct sends start_sends(int to)
{
	struct sends sends;

	for (size_t i = 0; i < LENGTH(sizes); i++) {
		fill(sends.buffers[i] = map(sizes[i]), sizes[i], rank + i);
		MPI_Isend(sends.buffers[i], sizes[i], MPI_BYTE, to, i, MPI_COMM_WORLD, &sends.requests[i]);
	}
	return sends;
}

static void finish_sends(struct sends sends)
{
	for (size_t i = 0; i < LENGTH(sizes); i++) {
		MPI_Wait(&sends.requests[i], MPI_STATUS_IGNORE);
		unmap(sends.buffers[i], sizes[i]);
	}
	MPI_Barrier(MPI_COMM_WORLD);
}

static void any_source_keeps_each_senders_order(uint8_t *in)
{
	struct sends sends = start_sends(0);
	int *seen = calloc(ranks, sizeof(*seen));
	MPI_Status status;

	for (size_t i = 0; rank == 0 && i < ranks * LENGTH(sizes); i++) {
		MPI_Recv(in, LARGE, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
		int source = status.MPI_SOURCE, next = seen[source]++;

		require_status(&status, source, next, sizes[next]);
		verify(in, sizes[next], source + next, "wrong byte from any source");
	}
	free(seen);
	finish_sends(sends);
}

static void probes(uint8_t *in)
{
	struct sends sends = start_sends(NEXT);
	MPI_Message claimed[2];
	MPI_Status status;
	int found;

	MPI_Probe(PREVIOUS, 2, MPI_COMM_WORLD, &status);
	require_status(&status, PREVIOUS, 2, sizes[2]);
	MPI_Iprobe(MPI_ANY_SOURCE, 77, MPI_COMM_WORLD, &found, &status);
	require(!found, "a probe found what was never sent", 77);
	for (int i = 0; i < 2; i++) {
		MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &claimed[i], &status);
		require_status(&status, PREVIOUS, i, sizes[i]);
	}
	for (int i = 2; i >= 0; i--) {
		if (i == 2)
			MPI_Recv(in, LARGE, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
		else
			MPI_Mrecv(in, LARGE, MPI_BYTE, &claimed[i], &status);
		verify(in, sizes[i], PREVIOUS + i, "wrong byte after a probe");
	}
	finish_sends(sends);
}

/* The cancelled receive must leave the message, a synchronous one, to the next. */
static void cancel(uint8_t *in)
{
	MPI_Request request;
	MPI_Status status;
	int cancelled, number = -1;

	MPI_Irecv(in, LARGE, MPI_BYTE, MPI_ANY_SOURCE, 5, MPI_COMM_WORLD, &request);
	MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &cancelled);
	require(cancelled, "a receive was not cancelled", 5);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Irecv(&number, 1, MPI_INT, PREVIOUS, 5, MPI_COMM_WORLD, &request);
	MPI_Ssend(&rank, 1, MPI_INT, NEXT, 5, MPI_COMM_WORLD);
	MPI_Wait(&request, &status);
	require(number == PREVIOUS, "wrong message after a cancel", number);
}

void matching(void)
{
	uint8_t *in = map(LARGE);

	any_source_keeps_each_senders_order(in);
	probes(in);
	cancel(in);
	unmap(in, LARGE);
}

/* Each receive fails, writes nothing past its end, and lets its sender go on. */
void truncation(void)
{
	struct sends sends = start_sends(NEXT);
	uint8_t *in = map(LARGE);

	MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
	for (size_t i = 0; i < LENGTH(sizes); i++) {
		int room = sizes[i] / 2, class;

		fill(in + room, room, 0);
		MPI_Error_class(MPI_Recv(in, room, MPI_BYTE, PREVIOUS, i, MPI_COMM_WORLD, MPI_STATUS_IGNORE), &class);
		require(class == MPI_ERR_TRUNCATE, "no truncation error", sizes[i]);
		verify(in + room, room, 0, "a byte past the receive changed");
	}
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
	finish_sends(sends);
	unmap(in, LARGE);
}

static void *exchange(void *argument)
{
	int tag = (intptr_t)argument;
	uint8_t *out = map(LARGE), *in = map(LARGE);

	for (size_t i = 0; i < LENGTH(sizes); i++) {
		fill(out, sizes[i], rank + tag + i);
		MPI_Sendrecv(out, sizes[i], MPI_BYTE, NEXT, tag, in, LARGE, MPI_BYTE, PREVIOUS, tag, MPI_COMM_WORLD,
			     MPI_STATUS_IGNORE);
		verify(in, sizes[i], PREVIOUS + tag + i, "wrong byte in a thread");
	}
	unmap(in, LARGE);
	unmap(out, LARGE);
	return NULL;
}

void threads(void)
{
	pthread_t workers[THREADS];

	for (intptr_t i = 0; i < THREADS; i++)
		require(!pthread_create(&workers[i], NULL, exchange, (void *)i), "no thread", i);
	for (int i = 0; i < THREADS; i++)
		pthread_join(workers[i], NULL);
}
