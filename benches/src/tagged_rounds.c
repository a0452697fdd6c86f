/* One round of a tagged workload, between a hub and each of its peers in turn. */
#include "tagged.h"

#define IDLE_TAGS (1ULL << 32)

struct spoke {
	struct end *end;
	struct names names;
};

struct link {
	struct job job;
	struct end *hub;
	struct spoke *spokes;
	struct buffer out, in;
	unsigned round;
	/* Of the round under way. */
	struct end *from, *to;
	unsigned sends, receives;
};

static void send_when_possible(struct link *link, uint64_t peer, uint64_t tag)
{
	bool inject = link->job.workload.send == BY_INJECT;

	while (!send_tagged(link->from, peer, link->out, tag, inject)) {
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
	bool back = workload->alternates && link->round % 2;
	struct spoke *spoke = &link->spokes[link->round++ / 2 % link->job.peers];

	link->from = back ? link->hub : spoke->end;
	link->to = back ? spoke->end : link->hub;
	if (!workload->unexpected)
		post_receives(link);
	for (unsigned i = 0; i < workload->messages; i++)
		send_when_possible(link, back ? spoke->names.of_first : spoke->names.of_second, i);
}

static void pass_one(struct end *from, uint64_t peer, struct end *to)
{
	static char byte;
	struct link link = { .job.workload.messages = 1, .from = from, .to = to, .out = { &byte, 1 }, .in = { &byte, 1 } };

	post_receives(&link);
	send_when_possible(&link, peer, 0);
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

	*link = (struct link){ *job, open_end(), zeroed(job->peers * sizeof(struct spoke)), .out = new_buffer(job),
			       .in = new_buffer(job) };
	for (struct spoke *spoke = link->spokes; spoke < link->spokes + job->peers; spoke++) {
		spoke->end = open_end();
		spoke->names = connect_ends(spoke->end, link->hub);
	}
	link->from = link->spokes->end;
	link->to = link->hub;
	for (unsigned i = 0; i < job->idle_receives; i++)
		receive_tagged(link->hub, link->in, IDLE_TAGS + i);
	for (unsigned i = 0; i < job->idle_messages; i++) {
		send_when_possible(link, link->spokes->names.of_second, IDLE_TAGS + i);
		while (reap_receives(link->to, 1), link->sends -= reap_sends(link->from, 1))
			continue;
	}
	return link;
}

const struct interface tagged_rounds = { prepare_ends, open_link, post, reap };
