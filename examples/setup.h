/* The ordinary libfabric set-up that every example needs. Nothing here is special to rustverbs. */
#pragma once

#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>

#define TIMEOUT_MS 30000
#define SLOTS 64
#define SLOT_SIZE 64

/* Ends the program if a libfabric call fails; otherwise gives its result. */
#define TRY(call) tried(call, #call)
/* Ends the program if its own result is wrong. */
#define EXPECT(condition) tried((condition) ? 0 : -FI_EOTHER, "expected " #condition)

static inline long tried(long result, const char *what)
{
	if (result < 0) {
		fprintf(stderr, "%s: %s\n", what, fi_strerror(-result));
		exit(1);
	}
	return result;
}

/* A domain with one of everything. */
struct node {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_eq *eq;
	struct fid_domain *domain;
	struct fid_cq *txcq, *rxcq;
	struct fid_av *av; /* for endpoints without connections */
	struct fid_mr *mr;
	char slots[SLOTS][SLOT_SIZE]; /* registered buffers */
};

static inline const char *address_argument(int argc, char **argv)
{
	if (argc != 2) {
		fprintf(stderr, "usage: %s ADDRESS\nADDRESS is an RDMA interface's IP address on this host.\n",
			argv[0]);
		exit(2);
	}
	return argv[1];
}

/* With FI_SOURCE in flags, the address and service are local; without, the peer's. */
static inline struct fi_info *find(enum fi_ep_type type, uint64_t caps, const char *address,
				   const char *service, uint64_t flags)
{
	struct fi_info *hints = fi_allocinfo(), *info;

	hints->fabric_attr->prov_name = strdup("rustverbs");
	hints->ep_attr->type = type;
	hints->caps = FI_MSG | caps;
	hints->tx_attr->size = hints->rx_attr->size = SLOTS;
	hints->domain_attr->threading = FI_THREAD_SAFE;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	if (type != FI_EP_RDM)
		hints->domain_attr->mr_mode |= FI_MR_LOCAL;
	TRY(fi_getinfo(FI_VERSION(1, 17), address, service, flags, hints, &info));
	fi_freeinfo(hints);
	return info;
}

/* Takes ownership of info. */
static inline void open_node(struct node *node, struct fi_info *info)
{
	struct fi_eq_attr eq = { .wait_obj = FI_WAIT_UNSPEC };
	struct fi_cq_attr cq = { .wait_obj = FI_WAIT_UNSPEC, .format = FI_CQ_FORMAT_MSG };
	struct fi_av_attr av = { .type = FI_AV_TABLE };

	*node = (struct node){ .info = info };
	if (info->caps & FI_TAGGED)
		cq.format = FI_CQ_FORMAT_TAGGED;
	TRY(fi_fabric(info->fabric_attr, &node->fabric, NULL));
	TRY(fi_eq_open(node->fabric, &eq, &node->eq, NULL));
	TRY(fi_domain(node->fabric, info, &node->domain, NULL));
	TRY(fi_cq_open(node->domain, &cq, &node->txcq, NULL));
	TRY(fi_cq_open(node->domain, &cq, &node->rxcq, NULL));
	if (info->ep_attr->type != FI_EP_MSG)
		TRY(fi_av_open(node->domain, &av, &node->av, NULL));
	TRY(fi_mr_reg(node->domain, node->slots, sizeof(node->slots), FI_SEND | FI_RECV, 0, 0, 0,
		      &node->mr, NULL));
}

static inline void close_node(struct node *node)
{
	TRY(fi_close(&node->mr->fid));
	if (node->av)
		TRY(fi_close(&node->av->fid));
	TRY(fi_close(&node->rxcq->fid));
	TRY(fi_close(&node->txcq->fid));
	TRY(fi_close(&node->domain->fid));
	TRY(fi_close(&node->eq->fid));
	TRY(fi_close(&node->fabric->fid));
	fi_freeinfo(node->info);
}

/* An enabled endpoint on the node's queues; srx is a shared receive context, or NULL. */
static inline struct fid_ep *open_endpoint(struct node *node, struct fi_info *info,
					   struct fid_ep *srx, void *context)
{
	struct fid_ep *ep;

	if (srx)
		info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	TRY(fi_endpoint(node->domain, info, &ep, context));
	TRY(fi_ep_bind(ep, node->av ? &node->av->fid : &node->eq->fid, 0));
	TRY(fi_ep_bind(ep, &node->txcq->fid, FI_TRANSMIT));
	TRY(fi_ep_bind(ep, &node->rxcq->fid, FI_RECV));
	if (srx)
		TRY(fi_ep_bind(ep, &srx->fid, 0));
	TRY(fi_enable(ep));
	return ep;
}

/* Posts one of the node's slots, with the slot itself as the context. */
static inline void receive_into(struct node *node, struct fid_ep *ep, char *slot)
{
	TRY(fi_recv(ep, slot, SLOT_SIZE, fi_mr_desc(node->mr), FI_ADDR_UNSPEC, slot));
}

/* Waits for one completion and gives its context. */
static inline void *next_context(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry; /* It begins with each smaller format. */

	TRY(fi_cq_sread(cq, &entry, 1, NULL, TIMEOUT_MS));
	return entry.op_context;
}

static inline void send_text(struct fid_ep *ep, fi_addr_t to, const char *text)
{
	TRY(fi_inject(ep, text, strlen(text) + 1, to));
}

/* Opens the node and listens on a free port, whose address goes into name. */
static inline struct fid_pep *open_listener(struct node *node, const char *address,
					    struct sockaddr_storage *name)
{
	size_t len = sizeof(*name);
	struct fid_pep *pep;

	open_node(node, find(FI_EP_MSG, 0, address, NULL, FI_SOURCE));
	TRY(fi_passive_ep(node->fabric, node->info, &pep, NULL));
	TRY(fi_pep_bind(pep, &node->eq->fid, 0));
	TRY(fi_listen(pep));
	TRY(fi_getname(&pep->fid, name, &len));
	return pep;
}

/* A connection event: struct fi_eq_cm_entry with room for its data, then what the read gave. */
struct event {
	struct fid *fid;
	struct fi_info *info;
	char data[SLOT_SIZE];
	size_t data_len;
	uint32_t type;
};

static inline struct event next_event(struct node *node)
{
	struct event event = { 0 };
	size_t len = TRY(fi_eq_sread(node->eq, &event.type, &event, offsetof(struct event, data_len),
				     TIMEOUT_MS, 0));

	event.data_len = len - sizeof(struct fi_eq_cm_entry);
	return event;
}

/* Connects, with text as the connection data, and waits until the connection is up. */
static inline struct fid_ep *dial(struct node *node, const void *name, const char *text)
{
	struct fid_ep *ep = open_endpoint(node, node->info, NULL, NULL);

	TRY(fi_connect(ep, name, text, strlen(text) + 1));
	EXPECT(next_event(node).type == FI_CONNECTED);
	return ep;
}

/* Accepts the request, echoing its connection data, and frees its info. */
static inline struct fid_ep *answer(struct node *node, struct event request, struct fid_ep *srx,
				    void *context)
{
	struct fid_ep *ep = open_endpoint(node, request.info, srx, context);

	TRY(fi_accept(ep, request.data, request.data_len));
	fi_freeinfo(request.info);
	return ep;
}
