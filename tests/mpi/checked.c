/* An MPI program that checks every byte it receives. Its arguments name the parts to run. */
#include "checked.h"

#include <dlfcn.h>
#include <rdma/fabric.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

int rank, ranks;

void require(int holds, const char *what, long detail)
{
	if (holds)
		return;
	fprintf(stderr, "rank %d: %s (%ld)\n", rank, what, detail);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Mapped anew for each use, mostly at an address just unmapped, so that a stale
 * cached registration would show as wrong data. */
uint8_t *map(size_t size)
{
	void *buffer = mmap(NULL, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	require(buffer != MAP_FAILED, "mmap failed", size);
	return buffer;
}

void unmap(uint8_t *buffer, size_t size)
{
	munmap(buffer, size + 1);
}

static uint8_t pattern(size_t offset, int seed)
{
	return offset + (offset >> 8) * 7 + (offset >> 16) * 13 + seed * 31 + 1;
}

void fill(uint8_t *buffer, size_t size, int seed)
{
	for (size_t i = 0; i < size; i++)
		buffer[i] = pattern(i, seed);
}

void verify(const uint8_t *buffer, size_t size, int seed, const char *what)
{
	size_t i = 0;

	while (i < size && buffer[i] == pattern(i, seed))
		i++;
	require(i == size, what, i);
}

/* Stands in front of libfabric's, to say which provider MPI opens. Not what a layer opens beneath it. */
int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	static int depth;
	__typeof__(fi_fabric) *real = dlsym(dlopen("libfabric.so.1", RTLD_LAZY | RTLD_NOLOAD), "fi_fabric");

	if (!depth++)
		dprintf(1, "libfabric provider: %s\n", attr->prov_name);
	int result = real(attr, fabric, context);

	depth--;
	return result;
}

static const struct {
	const char *name;
	void (*run)(void);
} parts[] = {
	{ "ring", point_to_point }, { "collectives", collectives }, { "matching", matching },
	{ "truncation", truncation }, { "threads", threads }, { "one-sided", one_sided },
	{ "last-words", last_words },
};

int main(int argc, char **argv)
{
	int wanted = MPI_THREAD_SINGLE, provided;

	for (int i = 1; i < argc; i++)
		if (!strcmp(argv[i], "threads"))
			wanted = MPI_THREAD_MULTIPLE;
	MPI_Init_thread(&argc, &argv, wanted, &provided);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	require(provided >= wanted, "no support for threads", provided);
	for (int i = 1; i < argc; i++) {
		size_t part = 0;

		while (strcmp(parts[part].name, argv[i]))
			require(++part < LENGTH(parts), "no such part", i);
		double began = MPI_Wtime();

		/* One part's wildcards must not take the next one's messages. */
		MPI_Barrier(MPI_COMM_WORLD);
		parts[part].run();
		if (rank == 0)
			dprintf(1, "%s took %.1f s\n", argv[i], MPI_Wtime() - began);
	}
	MPI_Finalize();
	dprintf(1, "rank %d is done\n", rank);
	return 0;
}
