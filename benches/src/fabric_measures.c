/* The time that libfabric's control calls take. */
#include "fabric.h"

/* The process's first call, in which libfabric loads its providers and one of them probes. */
void time_getinfo(const struct interface *interface, const struct job *job)
{
	double began = now_ns();

	(void)interface;
	find_provider(job);
	report("getinfo-ms", job, (now_ns() - began) / 1e6);
}

/* fi_mr_reg and fi_close of a buffer that has never been registered. */
void time_registration(const struct interface *interface, const struct job *job)
{
	enum { BUFFERS = 8, SIZE = 256 << 10 };
	char *memory = zeroed(SLICES * BUFFERS * SIZE);
	double slices[SLICES];

	interface->prepare(job);
	for (int i = 0; i < SLICES; i++) {
		double began = now_ns();

		for (int buffer = 0; buffer < BUFFERS; buffer++, memory += SIZE)
			MUST(fi_close(&register_memory(memory, SIZE)->fid));
		slices[i] = (now_ns() - began) / BUFFERS;
	}
	report("register-ns", job, median(slices));
}
