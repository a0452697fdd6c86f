/* One round of a tagged workload, from one end to another. */
#include "tagged.h"

#define IDLE_TAGS (1ULL << 32)

struct link {
	struct job job;
	struct end *from, *to;
	/* How the first names the second. */
	uint64_t peer;
	struct buffer out, in;
	/* Of the round under way. */
	unsigned sends, receives;
};

static void send_when_possible(struct link *link, uint64_t tag)
{
	bool inject = link->job.workload.send == BY_INJECT;

	while (!send_tagged(link->from, link->peer, link->out, tag, inject)) {
		link->sends -= reap_sends(link->from, WINDOW);
		link->receives -= reap_receives(link->to, WINDOW);
	}
	link->sends += !inject;
}

static void post_receives(struct link *link)
{
	for (unsigned i = 0; i < link->job.workload.messages; i++, link->receives++)
		receive_tagged(link->to, link->in, i);
}

static unsigned reap(void *opaque)
{
	struct link *link = opaque;
	unsigned most = link->job.workload.messages, reads = 0;

	if (!most)
		return 1 + reap_receives(link->to, 1);
	if (link->job.workload.unexpected) {
		do {
			link->sends -= reap_sends(link->from, most);
			reap_receives(link->to, most);
			reads++;
		} while (link->sends);
		post_receives(link);
		while ((link->receives -= reap_receives(link->to, most)))
			reads++;
		return reads;
	}
	/* A stream of injects reads its transmit CQ too, since that is what drives progress. */
	do {
		if (reads++)
			let_device_work();
		link->receives -= reap_receives(link->to, most);
		/* The receiver reads such a message by itself, and only then has the sender any news. */
		if (link->job.workload.readable && link->receives)
			continue;
		if (link->job.bytes > MESSAGE_BYTES)
			let_device_work();
		link->sends -= reap_sends(link->from, most);
	} while (link->sends || link->receives);
	return reads;
}

static void post(void *opaque)
{
	struct link *link = opaque;
	const struct workload *workload = &link->job.workload;

	if (!workload->unexpected)
		post_receives(link);
	for (unsigned i = 0; i < workload->messages; i++)
		send_when_possible(link, i);
}

static void pass_one(struct end *from, uint64_t peer, struct end *to)
{
	static char byte;
	struct link link = { .job.workload.messages = 1, .from = from, .to = to, .peer = peer,
			     .out = { &byte, 1 }, .in = { &byte, 1 } };

	post_receives(&link);
	send_when_possible(&link, 0);
	reap(&link);
}

struct names connect_ends(struct end *first, struct end *second)
{
	struct names names = { name_peer(first, second), name_peer(second, first) };

	pass_one(first, names.of_second, second);
	pass_one(second, names.of_first, first);
	return names;
}

static struct buffer new_buffer(const struct job *job)
{
	char *memory = zeroed(job->bytes);

	return (struct buffer){ memory, job->bytes, job->workload.readable ? register_readable(memory, job->bytes) : NULL };
}

static void *open_link(const struct job *job)
{
	struct link *link = zeroed(sizeof(*link));

	*link = (struct link){ *job, open_end(), open_end(), .out = new_buffer(job), .in = new_buffer(job) };
	link->peer = connect_ends(link->from, link->to).of_second;
	for (unsigned i = 0; i < job->idle_receives; i++)
		receive_tagged(link->to, link->in, IDLE_TAGS + i);
	for (unsigned i = 0; i < job->idle_messages; i++) {
		send_when_possible(link, IDLE_TAGS + i);
		while (reap_receives(link->to, 1), link->sends -= reap_sends(link->from, 1))
			continue;
	}
	return link;
}

const struct interface tagged_rounds = { prepare_ends, open_link, post, reap };
