/* A link over libfabric. */
#ifndef BENCH_FABRIC_H
#define BENCH_FABRIC_H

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

struct fi_info *find_provider(const struct job *job);
void open_domain(const struct job *job);
struct fid_mr *register_memory(void *memory, size_t size);
void *open_link(const struct job *job);

#endif
