/* One round of a workload through libfabric. */
#include "fabric.h"

static ssize_t send_one(struct link *link, struct fid_ep *ep, bool last)
{
	struct iovec data = { link->memory + WINDOW * SLOT_BYTES, MESSAGE_BYTES };

	switch (link->workload.send) {
	case BY_SEND:
		return fi_send(ep, data.iov_base, data.iov_len, link->descriptor, link->destination, link);
	case BY_INJECT:
		return fi_inject(ep, data.iov_base, data.iov_len, link->destination);
	default:
		return fi_sendmsg(ep,
				  &(struct fi_msg){ &data, &link->descriptor, 1, link->destination, link, 0 },
				  FI_COMPLETION | (last ? 0 : FI_MORE));
	}
}

static void post(void *opaque)
{
	struct link *link = opaque;
	unsigned messages = link->workload.messages;

	for (unsigned i = 0; i < messages; i++)
		MUST(fi_recv(link->receiver, link->memory + i * SLOT_BYTES, link->prefix + MESSAGE_BYTES,
			     link->descriptor, FI_ADDR_UNSPEC, link));
	for (unsigned i = 0; i < messages; i++) {
		MUST(send_one(link, link->senders[link->next_sender], i + 1 == messages));
		if (++link->next_sender == link->sender_count)
			link->next_sender = 0;
	}
}

static unsigned entries_in(ssize_t read)
{
	return read == -FI_EAGAIN ? 0 : MUST(read);
}

static unsigned read_receives(struct link *link, struct fi_cq_data_entry *entries, unsigned wanted)
{
	fi_addr_t sources[WINDOW];
	struct fid_ep *endpoints[WINDOW];
	unsigned count;

	switch (link->workload.read) {
	case BY_READ:
		return entries_in(fi_cq_read(link->receive_cq, entries, wanted));
	case BY_READFROM:
		count = entries_in(fi_cq_readfrom(link->receive_cq, entries, wanted, sources));
		if (count && sources[count - 1] == FI_ADDR_NOTAVAIL)
			fail("fi_cq_readfrom named no sender", FI_EOTHER);
		return count;
	default:
		count = entries_in(link->extension->readfromconn(link->receive_cq, entries, wanted, endpoints));
		if (count && !endpoints[count - 1])
			fail("readfromconn named no endpoint", FI_EOTHER);
		return count;
	}
}

static unsigned reap(void *opaque)
{
	struct link *link = opaque;
	struct fi_cq_data_entry entries[WINDOW];
	unsigned messages = link->workload.messages, reads = 0;
	unsigned sends = link->workload.send == BY_INJECT ? 0 : messages, receives = messages;

	if (!messages)
		return 1 + entries_in(fi_cq_read(link->receive_cq, entries, 1));
	/* A stream of injects reads its transmit CQ too, since that is what drives progress. */
	do {
		sends -= entries_in(fi_cq_read(link->transmit_cq, entries, messages));
		receives -= read_receives(link, entries, messages);
		reads++;
	} while (sends || receives);
	return reads;
}

const struct interface libfabric = { open_domain, open_link, post, reap };
