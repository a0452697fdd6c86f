/* Tagged messages on an RDM endpoint of the provider that FI_PROVIDER names. */
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>
#include <string.h>

#include "tagged.h"

struct end {
	struct fid_ep *ep;
	struct fid_av *av;
	struct fid_cq *transmit_cq, *receive_cq;
	/* Whom its receives are for. */
	fi_addr_t source;
};

static struct fi_info *offer;
static struct fid_domain *domain;
static bool directed;

void prepare_ends(const struct job *job)
{
	struct fi_info *hints = fi_allocinfo();
	struct fid_fabric *fabric;

	hints->caps = FI_TAGGED | (job->workload.directed ? FI_DIRECTED_RECV : 0);
	directed = job->workload.directed;
	hints->addr_format = FI_SOCKADDR_IN;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = job->thread_safe ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	if (job->workload.readable)
		hints->domain_attr->mr_mode |= FI_MR_LOCAL;
	MUST(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &offer));
	fi_freeinfo(hints);
	if (strcmp(offer->fabric_attr->prov_name, getenv("FI_PROVIDER") ?: ""))
		fail("the first RDM result is not of the provider in FI_PROVIDER", FI_ENODATA);
	MUST(fi_fabric(offer->fabric_attr, &fabric, NULL));
	MUST(fi_domain(fabric, offer, &domain, NULL));
}

struct end *open_end(void)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED };
	struct end *end = malloc(sizeof(*end));

	MUST(fi_cq_open(domain, &attr, &end->transmit_cq, NULL));
	MUST(fi_cq_open(domain, &attr, &end->receive_cq, NULL));
	MUST(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &end->av, NULL));
	MUST(fi_endpoint(domain, offer, &end->ep, NULL));
	MUST(fi_ep_bind(end->ep, &end->av->fid, 0));
	MUST(fi_ep_bind(end->ep, &end->transmit_cq->fid, FI_TRANSMIT));
	MUST(fi_ep_bind(end->ep, &end->receive_cq->fid, FI_RECV));
	MUST(fi_enable(end->ep));
	end->source = FI_ADDR_UNSPEC;
	return end;
}

uint64_t name_address(struct end *end, const struct sockaddr_in *address)
{
	fi_addr_t inserted;

	if (MUST(fi_av_insert(end->av, address, 1, &inserted, 0, NULL)) != 1)
		fail("fi_av_insert", FI_EINVAL);
	if (directed)
		end->source = inserted;
	return inserted;
}

struct sockaddr_in address_of(struct end *end)
{
	struct sockaddr_in address;
	size_t length = sizeof(address);

	MUST(fi_getname(&end->ep->fid, &address, &length));
	return address;
}

uint64_t name_peer(struct end *end, struct end *other)
{
	struct sockaddr_in address = address_of(other);

	return name_address(end, &address);
}

void name_strangers(struct end *end, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		name_address(end, &(struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(4711),
							 .sin_addr = { htonl(0x7f100000 + i) } });
}

void *register_readable(void *memory, size_t size)
{
	struct fid_mr *mr;

	MUST(fi_mr_reg(domain, memory, size, FI_SEND | FI_RECV | FI_READ | FI_REMOTE_READ, 0, 0, 0, &mr, NULL));
	return fi_mr_desc(mr);
}

bool send_tagged(struct end *end, uint64_t peer, struct buffer buffer, uint64_t tag, bool inject)
{
	ssize_t posted = inject ? fi_tinject(end->ep, buffer.memory, buffer.size, peer, tag) :
				  fi_tsend(end->ep, buffer.memory, buffer.size, buffer.descriptor, peer, tag, end);

	return posted != -FI_EAGAIN && !MUST(posted);
}

void receive_tagged(struct end *end, struct buffer buffer, uint64_t tag)
{
	MUST(fi_trecv(end->ep, buffer.memory, buffer.size, buffer.descriptor, end->source, tag, 0, end));
}

static unsigned read_cq(struct fid_cq *cq, unsigned most)
{
	struct fi_cq_tagged_entry entries[WINDOW];
	ssize_t read = fi_cq_read(cq, entries, most);

	return read == -FI_EAGAIN ? 0 : MUST(read);
}

unsigned reap_sends(struct end *end, unsigned most)
{
	return read_cq(end->transmit_cq, most);
}

unsigned reap_receives(struct end *end, unsigned most)
{
	return read_cq(end->receive_cq, most);
}
