/* Puts, gets and atomics on a window, under a fence and under locks. */
#include "checked.h"

enum { ADDITIONS = 10, DATA = 200000 };

struct window {
	int64_t counter, sum, owner;
	uint8_t data[DATA];
};
#define AT(field) offsetof(struct window, field)

static void put_and_get(struct window *mine, MPI_Win win)
{
	uint8_t *local = map(DATA);

	for (int size = 8; size <= DATA; size *= 150) {
		fill(local, size, rank + size);
		MPI_Win_fence(0, win);
		MPI_Put(local, size, MPI_BYTE, NEXT, AT(data), size, MPI_BYTE, win);
		MPI_Win_fence(0, win);
		verify(mine->data, size, PREVIOUS + size, "wrong byte from a put");
		MPI_Get(local, size, MPI_BYTE, PREVIOUS, AT(data), size, MPI_BYTE, win);
		MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
		verify(local, size, (PREVIOUS + ranks - 1) % ranks + size, "wrong byte from a get");
	}
	unmap(local, DATA);
}

/* Every rank works on rank 0's words at once. */
static void atomics(MPI_Win win)
{
	int64_t one = 1, me = rank + 1, nobody = 0, seen, tally[2] = { 0 }, total[2], words[3];
	int64_t additions = ranks * ADDITIONS;

	MPI_Win_lock_all(0, win);
	for (int i = 0; i < ADDITIONS; i++) {
		MPI_Fetch_and_op(&one, &seen, MPI_INT64_T, 0, AT(counter), MPI_SUM, win);
		MPI_Accumulate(&me, 1, MPI_INT64_T, 0, AT(sum), 1, MPI_INT64_T, MPI_SUM, win);
		MPI_Win_flush(0, win);
		tally[0] += seen;
	}
	/* Open MPI 4.1 has no key for a rank's own window, and its BTL crashes on a swap there. */
	seen = me;
	if (rank != 0)
		MPI_Compare_and_swap(&me, &nobody, &seen, MPI_INT64_T, 0, AT(owner), win);
	MPI_Win_unlock_all(win);
	tally[1] = seen == nobody ? me : 0;
	MPI_Allreduce(tally, total, 2, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
	require(total[0] == additions * (additions - 1) / 2, "two fetches saw the same count", total[0]);

	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
	MPI_Get(words, 3, MPI_INT64_T, 0, 0, 3, MPI_INT64_T, win);
	MPI_Win_unlock(0, win);
	require(words[0] == additions, "wrong count", words[0]);
	require(words[1] == additions * (ranks + 1) / 2, "wrong accumulated sum", words[1]);
	require(words[2] && words[2] == total[1], "the swap had no single winner", words[2]);
}

void one_sided(void)
{
	/* The second window's hints let MPI hand its atomics to the provider. */
	for (int hinted = 0; hinted < 2; hinted++) {
		struct window *mine = (struct window *)map(sizeof(*mine));
		MPI_Info info;
		MPI_Win win;

		MPI_Info_create(&info);
		if (hinted) {
			MPI_Info_set(info, "disable_shm_accumulate", "true");
			MPI_Info_set(info, "which_accumulate_ops", "sum,cswap");
			MPI_Info_set(info, "acc_single_intrinsic", "true");
		}
		MPI_Win_create(mine, sizeof(*mine), 1, info, MPI_COMM_WORLD, &win);
		MPI_Info_free(&info);
		put_and_get(mine, win);
		atomics(win);
		MPI_Win_free(&win);
		unmap((uint8_t *)mine, sizeof(*mine));
	}
}
