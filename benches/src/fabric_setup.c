/* Opens a link through libfabric, with the same calls for every provider. */
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <stdlib.h>
#include <string.h>

#include "fabric.h"

/* The verbs providers' datagram address. */
struct datagram_address {
	uint8_t gid[16];
	uint32_t qp_num;
	uint8_t rest[12];
};

static struct fi_info *offer;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_eq *eq;

struct fi_info *find_route(const struct job *job, const struct sockaddr_in *destination)
{
	const struct workload *workload = &job->workload;
	struct fi_info *hints = fi_allocinfo(), *info;

	hints->caps = FI_MSG | (workload->read == BY_READFROM ? FI_SOURCE : 0);
	hints->mode = FI_RX_CQ_DATA | (workload->datagram ? FI_MSG_PREFIX : 0);
	hints->addr_format = workload->datagram ? FI_FORMAT_UNSPEC : FI_SOCKADDR_IN;
	hints->ep_attr->type = workload->datagram ? FI_EP_DGRAM : FI_EP_MSG;
	hints->ep_attr->rx_ctx_cnt = workload->shared_receives ? FI_SHARED_CONTEXT : 0;
	hints->domain_attr->threading = job->thread_safe ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	if (destination) {
		hints->dest_addrlen = sizeof(*destination);
		hints->dest_addr = memcpy(zeroed(sizeof(*destination)), destination, sizeof(*destination));
	}
	MUST(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	return info;
}

struct fi_info *find_provider(const struct job *job)
{
	return find_route(job, NULL);
}

void open_domain(const struct job *job)
{
	offer = find_provider(job);
	MUST(fi_fabric(offer->fabric_attr, &fabric, NULL));
	MUST(fi_domain(fabric, offer, &domain, NULL));
	MUST(fi_eq_open(fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_UNSPEC }, &eq, NULL));
}

struct side open_side(const struct workload *workload, struct fid_av *av)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_DATA };
	struct side side = { .av = av };

	MUST(fi_cq_open(domain, &attr, &side.transmit_cq, NULL));
	MUST(fi_cq_open(domain, &attr, &side.receive_cq, NULL));
	if (workload->shared_receives)
		MUST(fi_srx_context(domain, offer->rx_attr, &side.shared, NULL));
	return side;
}

struct fid_ep *open_endpoint(const struct side *side, struct fi_info *info)
{
	struct fid_ep *ep;

	if (side->shared)
		info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	MUST(fi_endpoint(domain, info, &ep, NULL));
	if (info->ep_attr->type == FI_EP_MSG)
		MUST(fi_ep_bind(ep, &eq->fid, 0));
	if (side->av)
		MUST(fi_ep_bind(ep, &side->av->fid, 0));
	if (side->shared)
		MUST(fi_ep_bind(ep, &side->shared->fid, 0));
	MUST(fi_ep_bind(ep, &side->transmit_cq->fid, FI_TRANSMIT));
	MUST(fi_ep_bind(ep, &side->receive_cq->fid, FI_RECV));
	MUST(fi_enable(ep));
	return ep;
}

struct fi_info *await_event(uint32_t wanted, void *data, size_t size)
{
	union {
		struct fi_eq_cm_entry entry;
		char with_data[512];
	} event;
	uint32_t type;

	MUST(fi_eq_sread(eq, &type, &event, sizeof(event), 60000, 0));
	if (type != wanted)
		fail("an unexpected connection event", FI_EOTHER);
	if (size)
		memcpy(data, event.entry.data, size);
	return event.entry.info;
}

static fi_addr_t insert(struct fid_av *av, const void *address)
{
	fi_addr_t inserted;

	if (MUST(fi_av_insert(av, address, 1, &inserted, 0, NULL)) != 1)
		fail("fi_av_insert", FI_EINVAL);
	return inserted;
}

static void connect_all(struct link *link, const struct job *job, const struct side *sending,
			const struct side *receiving)
{
	struct sockaddr_in address;
	size_t length = sizeof(address);
	struct fid_pep *listener;

	MUST(fi_passive_ep(fabric, offer, &listener, NULL));
	MUST(fi_pep_bind(listener, &eq->fid, 0));
	MUST(fi_listen(listener));
	MUST(fi_getname(&listener->fid, &address, &length));

	struct fi_info *route = find_route(job, &address);

	for (unsigned i = 0; i < link->sender_count; i++) {
		link->senders[i] = open_endpoint(sending, route);
		MUST(fi_connect(link->senders[i], route->dest_addr, NULL, 0));

		struct fi_info *request = await_event(FI_CONNREQ, NULL, 0);

		link->receiver = open_endpoint(receiving, request);
		MUST(fi_accept(link->receiver, NULL, 0));
		await_event(FI_CONNECTED, NULL, 0);
		await_event(FI_CONNECTED, NULL, 0);
		if (receiving->av)
			insert(receiving->av, request->dest_addr);
		fi_freeinfo(request);
	}
	if (receiving->shared)
		link->receiver = receiving->shared;
}

static struct datagram_address name_of(struct fid_ep *ep)
{
	struct datagram_address name;
	size_t length = sizeof(name);

	MUST(fi_getname(&ep->fid, &name, &length));
	return name;
}

/* The two real addresses go in last, behind made-up hosts to which nothing is sent. */
static void introduce(struct link *link, const struct job *job, const struct side *sending,
		      const struct side *receiving)
{
	link->senders[0] = open_endpoint(sending, offer);
	link->receiver = open_endpoint(receiving, offer);

	struct datagram_address sender = name_of(link->senders[0]), receiver = name_of(link->receiver);

	for (unsigned i = 2; i < job->peers; i++) {
		struct datagram_address stranger = sender;
		unsigned host = job->workload.ranks ? 2 + i / WINDOW : i;

		stranger.qp_num += job->workload.ranks ? i % WINDOW : 0;
		for (int byte = 0; byte < 3; byte++)
			stranger.gid[15 - byte] ^= host >> 8 * byte;
		insert(sending->av, &stranger);
	}
	insert(sending->av, &sender);
	link->destination = insert(sending->av, &receiver);
}

struct fid_mr *register_memory(void *memory, size_t size)
{
	struct fid_mr *mr;

	MUST(fi_mr_reg(domain, memory, size, FI_SEND | FI_RECV, 0, 0, 0, &mr, NULL));
	return mr;
}

void *open_link(const struct job *job)
{
	const struct workload *workload = &job->workload;
	struct link *link = zeroed(sizeof(*link));
	struct fid_av *av = NULL;

	if (workload->datagram || workload->read == BY_READFROM)
		MUST(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_MAP }, &av, NULL));

	struct side sending = open_side(workload, workload->datagram ? av : NULL);
	struct side receiving = open_side(workload, av);

	link->workload = *workload;
	link->sender_count = workload->shared_receives ? job->peers : 1;
	link->senders = zeroed(link->sender_count * sizeof(*link->senders));
	link->transmit_cq = sending.transmit_cq;
	link->receive_cq = receiving.receive_cq;
	link->prefix = offer->rx_attr->mode & FI_MSG_PREFIX ? offer->ep_attr->msg_prefix_size : 0;
	link->memory = zeroed(MEMORY_BYTES);
	link->descriptor = fi_mr_desc(register_memory(link->memory, MEMORY_BYTES));
	if (workload->read == BY_READFROMCONN)
		MUST(fi_open_ops(&link->receive_cq->fid, FI_RUSTVERBS_CQ_OPS_1, 0,
				 (void **)&link->extension, NULL));
	(workload->datagram ? introduce : connect_all)(link, job, &sending, &receiving);
	return link;
}
