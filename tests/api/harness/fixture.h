/* Opens the libfabric objects that most cases need, and closes them when the case ends. */
#pragma once

#include <stdbool.h>

#include <rdma/fi_endpoint.h>

#include "peer.h"

#define API_VERSION FI_VERSION(1, 17)
#define BUF_SIZE (64 * 1024)

struct side;

/* Zero is the default for each. */
struct opts {
	const char *provider; /* one of those that FI_PROVIDER lets load */
	uint32_t version;
	uint64_t caps; /* added to FI_MSG */
	uint64_t mode; /* added to FI_RX_CQ_DATA */
	enum fi_threading threading;
	bool ipv6;
	const char *service; /* the local one */
	size_t tx_size, rx_size, cq_size;
	uint64_t tx_flags, rx_flags; /* op_flags */
	uint64_t tx_bind, rx_bind;   /* added to FI_TRANSMIT and FI_RECV */
	enum fi_cq_format format;    /* FI_CQ_FORMAT_DATA */
	enum fi_wait_obj wait;       /* the CQs'; the EQ always has a descriptor */
	enum fi_cq_wait_cond wait_cond;
	enum fi_av_type av_type;
	bool one_cq;                 /* txcq and rxcq are the same */
	bool srx;                    /* endpoints share one receive context */
	bool av;                     /* MSG endpoints are bound to an AV too */
	size_t buf_size;             /* BUF_SIZE */
	void (*tune)(struct fi_info *hints);
	void (*before_enable)(struct side *side, struct fid_ep *ep);
};
#define OPTS(...) (&(struct opts){ __VA_ARGS__ })
#define DEFAULTS OPTS(0)

/* One end of a conversation, with a fabric of its own. */
struct side {
	struct opts opts;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_eq *eq;
	struct fid_cq *txcq, *rxcq;
	struct fid_av *av;
	struct fid_pep *pep;
	struct fid_ep *srx, *ep;
	fi_addr_t peer; /* the other side, for datagrams */
	size_t prefix;  /* bytes before a received datagram */
	uint8_t *buf;   /* zeroed, and registered for every access */
	struct fid_mr *mr;
	void *desc;
};

/* Any endpoint address. */
struct name {
	_Alignas(8) uint8_t bytes[128];
	size_t len;
};

/*
 * Everything returned here is owned by the case and released when it ends. OWN adds an
 * object; CLOSE closes one early, and DISOWN leaves that to the caller.
 */
void own_fid(struct fid *fid);
struct fid *disown_fid(struct fid *fid);
#define OWN(object) own_fid(&(object)->fid)
#define DISOWN(object) disown_fid(&(object)->fid)
#define CLOSE(object) OK(fi_close(DISOWN(object)))
struct fi_info *own_info(struct fi_info *info);
void *zeroed(size_t size);
void close_all(void);

struct fi_info *hints_for(enum fi_ep_type type, const struct opts *opts);
struct fi_info *get_info(const struct fi_info *hints, const char *node, const char *service,
			 uint64_t flags);

/* Everything but an endpoint: on the local address, or on the given info. */
struct side *open_side(enum fi_ep_type type, const struct opts *opts);
struct side *open_side_on(struct fi_info *info, const struct opts *opts);

struct fid_cq *open_cq(struct side *side, struct fi_cq_attr attr);
struct fid_eq *open_eq(struct side *side, struct fi_eq_attr attr);
struct fid_av *open_av(struct side *side, struct fi_av_attr attr);
struct fid_mr *register_memory(struct side *side, void *buf, size_t len, uint64_t access);
#define ANY_ACCESS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)

/* An endpoint on the side's queues; each sets side->ep if that is NULL. */
struct fid_ep *bound_ep(struct side *side, struct fi_info *info, void *context);
struct fid_ep *enabled_ep(struct side *side, struct fi_info *info, void *context);

struct name name_of(struct fid *fid);
struct name peer_name(struct fid_ep *ep);
fi_addr_t insert(struct side *side, struct name name);

/* A MSG side whose pep listens on a free port, and a side to connect to a name from. */
struct side *open_server(const struct opts *opts);
struct side *open_client(struct name server, const struct opts *opts);
struct side *listen_on(struct side *side);

/* Each starts its half of a connection; FI_CONNECTED is left for the caller to read. */
struct fid_ep *start_connect(struct side *client, void *context);
struct fid_ep *accept_next(struct side *server, void *context);

/* One more established connection; each endpoint's fid.context is the given one. */
struct link {
	struct fid_ep *client, *server;
};
struct link connect_sides(struct side *client, struct side *server, void *context);

/* Two sides that can send to each other. For MSG, a is the client and b the server. */
struct pair {
	struct side *a, *b;
};
struct pair msg_pair(const struct opts *opts);
struct pair msg_pair_of(const struct opts *client, const struct opts *server);
struct pair dgram_pair(const struct opts *opts);
struct side *open_dgram(const struct opts *opts);

/* This process's half of such a pair, with the other half in a peer. */
struct side *msg_with(struct peer other, bool serve, const struct opts *opts);
struct side *dgram_with(struct peer other, const struct opts *opts);

/* On side->ep (receives on side->srx, if any), at an offset in side->buf. */
void post_recv(struct side *side, size_t at, size_t len, void *context);
void post_send(struct side *side, size_t at, size_t len, void *context);

/* Moves one message, and checks both completions and every byte. */
void transfer(struct side *from, struct side *to, size_t len);

/* A distinct context that would crash the provider if it were dereferenced. */
#define CTX(number) ((void *)(uintptr_t)(0x1000 + (number)))
