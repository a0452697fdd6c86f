/* A link over libfabric. */
#ifndef BENCH_FABRIC_H
#define BENCH_FABRIC_H

#include <netinet/in.h>
#include <rdma/fabric.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext_rustverbs.h>

#include "bench.h"

struct link {
	struct workload workload;
	/* Messages take the senders in turn. */
	struct fid_ep **senders;
	unsigned sender_count, next_sender;
	/* An endpoint, or a shared context. */
	struct fid_ep *receiver;
	struct fid_cq *transmit_cq, *receive_cq;
	struct fi_rustverbs_ops_cq *extension;
	fi_addr_t destination;
	char *memory;
	void *descriptor;
	size_t prefix;
};

/* What the endpoints at one end of a link are bound to. */
struct side {
	struct fid_cq *transmit_cq, *receive_cq;
	struct fid_ep *shared;
	struct fid_av *av;
};

struct fi_info *find_provider(const struct job *job);
struct fi_info *find_route(const struct job *job, const struct sockaddr_in *destination);
void open_domain(const struct job *job);
struct side open_side(const struct workload *workload, struct fid_av *av);
struct fid_ep *open_endpoint(const struct side *side, struct fi_info *info);
/* Copies the first `size` bytes of the event's data, and gives its fi_info. */
struct fi_info *await_event(uint32_t wanted, void *data, size_t size);
struct fid_mr *register_memory(void *memory, size_t size);
void *open_link(const struct job *job);

#endif
