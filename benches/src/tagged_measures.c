/* What only RDM endpoints are measured for: their memory, and the copies of a large message. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "simnic.h"
#include "tagged.h"

/*
 * The first figure is all that the process gains for one end that is its own peer, libraries included.
 * Then every spoke connects to that hub, which absorbs what comes once, and to a second, which is
 * measured. A connection has two ends.
 */
void weigh_endpoints(const struct interface *interface, const struct job *job)
{
	struct end **spokes = zeroed(job->peers * sizeof(*spokes));
	double resident = resident_bytes();

	interface->prepare(job);
	struct end *hubs[] = { open_end(), NULL };

	connect_ends(hubs[0], hubs[0]);
	report("first-resident", job, resident_bytes() - resident);
	connect_ends(hubs[0], hubs[1] = open_end());
	for (unsigned i = 0; i < job->peers; i++)
		connect_ends(spokes[i] = open_end(), hubs[0]);
	resident = resident_bytes();
	for (unsigned i = 0; i < job->peers; i++)
		connect_ends(spokes[i], hubs[1]);
	report("resident", job, (resident_bytes() - resident) / job->peers / 2);
}

void weigh_addresses(const struct interface *interface, const struct job *job)
{
	interface->prepare(job);
	struct end *end = open_end();

	connect_ends(end, open_end());
	double resident = resident_bytes();

	name_strangers(end, job->peers);
	reap_receives(end, 1);
	report("address-resident", job, (resident_bytes() - resident) / job->peers);
}

#define TIMED(total, call)                   \
	do {                                 \
		double began_ = now_ns();    \
		call;                        \
		total += now_ns() - began_;  \
	} while (0)

/* The simulated NIC makes its own copy only here, so that no end is charged for it. */
static void deliver(const struct simnic *nic)
{
	nic->hold_delivery(false);
	nic->hold_delivery(true);
}

/* Enough to leave any processor's cache. */
#define COLD_BYTES (512 << 20)

/* The buffers of the next message: always the same two, or else two that have not been used for long. */
static void next_buffers(const struct job *job, char *memory, struct buffer *out, struct buffer *in)
{
	size_t half = job->workload.cold ? COLD_BYTES / 2 : job->bytes;
	size_t offset = out->memory ? out->memory + job->bytes - memory : 0;

	*out = (struct buffer){ memory + (offset + job->bytes > half ? 0 : offset), .size = job->bytes };
	*in = (struct buffer){ out->memory + half, .size = job->bytes };
}

/* A message's three copies with no provider, of which only the sender's is timed. */
static double time_bare_pipeline(struct buffer out, char *staging, struct buffer in)
{
	double sending = 0;

	TIMED(sending, memcpy(staging, out.memory, out.size));
	memcpy(staging + out.size, staging, out.size);
	memcpy(in.memory, staging + out.size, out.size);
	return sending;
}

/* Nanoseconds for each MiB in the sender's calls, in the receiver's, and in a memcpy of that size. */
void time_copies(const struct interface *interface, const struct job *job)
{
	const struct simnic *nic = need_simnic();
	const unsigned rounds = (16 << 20) / job->bytes + 1;
	char *memory = zeroed(job->workload.cold ? COLD_BYTES : 2 * job->bytes), *staging = zeroed(2 * job->bytes);
	struct buffer out = { 0 }, in;
	double sending[SLICES] = { 0 }, receiving[SLICES] = { 0 }, copying[SLICES] = { 0 }, bare[SLICES] = { 0 };
	double mebibytes = (double)rounds * job->bytes / (1 << 20);

	interface->prepare(job);
	struct end *from = open_end(), *to = open_end();
	uint64_t peer = connect_ends(from, to).of_second;

	nic->hold_delivery(true);
	for (int i = 0; i < SLICES; i++) {
		for (unsigned round = 0; round < rounds; round++) {
			unsigned completions = 0;

			next_buffers(job, memory, &out, &in);
			TIMED(receiving[i], receive_tagged(to, in, 0));
			TIMED(sending[i], MUST(send_tagged(from, peer, out, 0, false) - 1));
			while (completions < 2) {
				deliver(nic);
				TIMED(receiving[i], completions += reap_receives(to, 1));
				deliver(nic);
				TIMED(sending[i], completions += reap_sends(from, 1));
			}
		}
		for (unsigned round = 0; round < rounds; round++) {
			next_buffers(job, memory, &out, &in);
			TIMED(copying[i], memcpy(in.memory, out.memory, job->bytes));
		}
		for (unsigned round = 0; round < rounds; round++) {
			next_buffers(job, memory, &out, &in);
			bare[i] += time_bare_pipeline(out, staging, in);
		}
	}
	nic->hold_delivery(false);
	/* The pools register a few times as they grow. */
	if (nic->calls(SIMNIC_ibv_reg_mr) >= rounds * SLICES)
		fail("the messages were registered, not copied", EINVAL);
	report("sender-ns", job, median(sending) / mebibytes);
	report("receiver-ns", job, median(receiving) / mebibytes);
	report("bare-ns", job, median(bare) / mebibytes);
	report("memcpy-ns", job, median(copying) / mebibytes);
}
