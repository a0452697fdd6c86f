/* Sides, endpoints and pairs, opened as a plain application would open them. */
#include "harness.h"

struct fi_info *hints_for(enum fi_ep_type type, const struct opts *opts)
{
	struct fi_info *hints = own_info(fi_allocinfo());

	hints->caps = FI_MSG | opts->caps;
	hints->mode = FI_RX_CQ_DATA | opts->mode;
	if (type == FI_EP_MSG)
		hints->addr_format = opts->ipv6 ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
	if (opts->provider)
		hints->fabric_attr->prov_name = strdup(opts->provider);
	hints->ep_attr->type = type;
	hints->ep_attr->rx_ctx_cnt = opts->srx ? FI_SHARED_CONTEXT : 0;
	hints->domain_attr->threading = opts->threading;
	hints->domain_attr->av_type = opts->av_type;
	hints->domain_attr->mr_mode =
		FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->tx_attr->size = opts->tx_size;
	hints->tx_attr->op_flags = opts->tx_flags;
	hints->rx_attr->size = opts->rx_size;
	hints->rx_attr->op_flags = opts->rx_flags;
	if (opts->tune)
		opts->tune(hints);
	return hints;
}

static struct fi_info *info_at(uint32_t version, const struct fi_info *hints, const char *node,
			       const char *service, uint64_t flags)
{
	struct fi_info *info;

	OK(fi_getinfo(version ? version : API_VERSION, node, service, flags, hints, &info));
	return own_info(info);
}

struct fi_info *get_info(const struct fi_info *hints, const char *node, const char *service,
			 uint64_t flags)
{
	return info_at(API_VERSION, hints, node, service, flags);
}

struct fid_cq *open_cq(struct side *side, struct fi_cq_attr attr)
{
	struct fid_cq *cq;

	OK(fi_cq_open(side->domain, &attr, &cq, side));
	OWN(cq);
	return cq;
}

struct fid_eq *open_eq(struct side *side, struct fi_eq_attr attr)
{
	struct fid_eq *eq;

	OK(fi_eq_open(side->fabric, &attr, &eq, side));
	OWN(eq);
	return eq;
}

struct fid_av *open_av(struct side *side, struct fi_av_attr attr)
{
	struct fid_av *av;

	OK(fi_av_open(side->domain, &attr, &av, side));
	OWN(av);
	return av;
}

struct fid_mr *register_memory(struct side *side, void *buf, size_t len, uint64_t access)
{
	struct fid_mr *mr;

	OK(fi_mr_reg(side->domain, buf, len, access, 0, 0, 0, &mr, side));
	OWN(mr);
	return mr;
}

struct side *open_side_on(struct fi_info *info, const struct opts *opts)
{
	struct side *side = zeroed(sizeof(*side));
	size_t buf_size = opts->buf_size ? opts->buf_size : BUF_SIZE;
	struct fi_cq_attr cq = {
		.size = opts->cq_size,
		.format = opts->format ? opts->format : FI_CQ_FORMAT_DATA,
		.wait_obj = opts->wait,
		.wait_cond = opts->wait_cond,
	};

	*side = (struct side){ .opts = *opts, .info = info, .peer = FI_ADDR_UNSPEC };
	if (info->rx_attr->mode & FI_MSG_PREFIX)
		side->prefix = info->ep_attr->msg_prefix_size;
	OK(fi_fabric(info->fabric_attr, &side->fabric, side));
	OWN(side->fabric);
	OK(fi_domain(side->fabric, info, &side->domain, side));
	OWN(side->domain);
	side->eq = open_eq(side, (struct fi_eq_attr){ .wait_obj = FI_WAIT_FD });
	side->txcq = open_cq(side, cq);
	side->rxcq = opts->one_cq ? side->txcq : open_cq(side, cq);
	if (opts->av || info->ep_attr->type != FI_EP_MSG)
		side->av = open_av(side, (struct fi_av_attr){ .type = info->domain_attr->av_type });
	if (opts->srx) {
		OK(fi_srx_context(side->domain, info->rx_attr, &side->srx, side));
		OWN(side->srx);
	}
	side->buf = zeroed(buf_size);
	side->mr = register_memory(side, side->buf, buf_size, ANY_ACCESS);
	side->desc = fi_mr_desc(side->mr);
	return side;
}

struct side *open_side(enum fi_ep_type type, const struct opts *opts)
{
	const char *node = opts->ipv6 ? test_addr6() : type == FI_EP_MSG ? test_addr() : NULL;
	uint64_t flags = node || opts->service ? FI_SOURCE : 0;

	if (type == FI_EP_DGRAM)
		require(DEV_DATAGRAMS);
	if (opts->srx)
		require(DEV_SHARED_RECEIVES);
	return open_side_on(
		info_at(opts->version, hints_for(type, opts), node, opts->service, flags), opts);
}

struct fid_ep *bound_ep(struct side *side, struct fi_info *info, void *context)
{
	struct fid_ep *ep;

	if (side->srx)
		info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	OK(fi_endpoint(side->domain, info, &ep, context));
	OWN(ep);
	if (info->ep_attr->type == FI_EP_MSG)
		OK(fi_ep_bind(ep, &side->eq->fid, 0));
	if (side->av)
		OK(fi_ep_bind(ep, &side->av->fid, 0));
	if (side->srx)
		OK(fi_ep_bind(ep, &side->srx->fid, 0));
	OK(fi_ep_bind(ep, &side->txcq->fid, FI_TRANSMIT | side->opts.tx_bind));
	OK(fi_ep_bind(ep, &side->rxcq->fid, FI_RECV | side->opts.rx_bind));
	/* Several threads may be opening endpoints on one side. */
	__sync_bool_compare_and_swap(&side->ep, NULL, ep);
	return ep;
}

struct fid_ep *enabled_ep(struct side *side, struct fi_info *info, void *context)
{
	struct fid_ep *ep = bound_ep(side, info, context);

	if (side->opts.before_enable)
		side->opts.before_enable(side, ep);
	OK(fi_enable(ep));
	return ep;
}

struct name name_of(struct fid *fid)
{
	struct name name = { .len = sizeof(name.bytes) };

	OK(fi_getname(fid, name.bytes, &name.len));
	return name;
}

struct name peer_name(struct fid_ep *ep)
{
	struct name name = { .len = sizeof(name.bytes) };

	OK(fi_getpeer(ep, name.bytes, &name.len));
	return name;
}

fi_addr_t insert(struct side *side, struct name name)
{
	fi_addr_t addr;

	CHECK_EQ(fi_av_insert(side->av, name.bytes, 1, &addr, 0, NULL), 1);
	return addr;
}

struct side *listen_on(struct side *side)
{
	OK(fi_passive_ep(side->fabric, side->info, &side->pep, side));
	OWN(side->pep);
	OK(fi_pep_bind(side->pep, &side->eq->fid, 0));
	OK(fi_listen(side->pep));
	return side;
}

struct side *open_server(const struct opts *opts)
{
	return listen_on(open_side(FI_EP_MSG, opts));
}

struct side *open_client(struct name server, const struct opts *opts)
{
	struct fi_info *hints = hints_for(FI_EP_MSG, opts);

	hints->dest_addr = memcpy(malloc(server.len), server.bytes, server.len);
	hints->dest_addrlen = server.len;
	return open_side_on(info_at(opts->version, hints, NULL, NULL, 0), opts);
}

struct fid_ep *start_connect(struct side *client, void *context)
{
	struct fid_ep *ep = enabled_ep(client, client->info, context);

	OK(fi_connect(ep, client->info->dest_addr, NULL, 0));
	return ep;
}

static struct fid_ep *accept_request(struct side *server, struct event request, void *context)
{
	struct fid_ep *ep = enabled_ep(server, request.info, context);

	OK(fi_accept(ep, NULL, 0));
	return ep;
}

struct fid_ep *accept_next(struct side *server, void *context)
{
	return accept_request(server, expect_event(server->eq, FI_CONNREQ, &server->pep->fid),
			      context);
}

struct link connect_sides(struct side *client, struct side *server, void *context)
{
	struct link link = { .client = start_connect(client, context) };
	struct event request =
		expect_event_driving(server->eq, FI_CONNREQ, &server->pep->fid, client->eq);

	link.server = accept_request(server, request, context);
	expect_event_driving(client->eq, FI_CONNECTED, &link.client->fid, server->eq);
	expect_event(server->eq, FI_CONNECTED, &link.server->fid);
	return link;
}

struct pair msg_pair_of(const struct opts *client, const struct opts *server)
{
	struct pair pair = { .b = open_server(server) };

	pair.a = open_client(name_of(&pair.b->pep->fid), client);
	connect_sides(pair.a, pair.b, NULL);
	return pair;
}

struct pair msg_pair(const struct opts *opts)
{
	return msg_pair_of(opts, opts);
}

struct side *open_dgram(const struct opts *opts)
{
	struct side *side = open_side(FI_EP_DGRAM, opts);

	enabled_ep(side, side->info, side);
	return side;
}

struct pair dgram_pair(const struct opts *opts)
{
	struct pair pair = { open_dgram(opts), open_dgram(opts) };

	pair.a->peer = insert(pair.a, name_of(&pair.b->ep->fid));
	pair.b->peer = insert(pair.b, name_of(&pair.a->ep->fid));
	return pair;
}

struct side *msg_with(struct peer other, bool serve, const struct opts *opts)
{
	struct side *side;
	struct name name;

	if (serve) {
		side = open_server(opts);
		name = name_of(&side->pep->fid);
		tell(other, &name, sizeof(name));
		accept_next(side, NULL);
	} else {
		hear(other, &name, sizeof(name));
		side = open_client(name, opts);
		start_connect(side, NULL);
	}
	expect_event(side->eq, FI_CONNECTED, &side->ep->fid);
	return side;
}

struct side *dgram_with(struct peer other, const struct opts *opts)
{
	struct side *side = open_dgram(opts);
	struct name name = name_of(&side->ep->fid);

	tell(other, &name, sizeof(name));
	hear(other, &name, sizeof(name));
	side->peer = insert(side, name);
	return side;
}

void post_recv(struct side *side, size_t at, size_t len, void *context)
{
	OK(fi_recv(side->srx ? side->srx : side->ep, side->buf + at, len, side->desc,
		   FI_ADDR_UNSPEC, context));
}

void post_send(struct side *side, size_t at, size_t len, void *context)
{
	OK(fi_send(side->ep, side->buf + at, len, side->desc, side->peer, context));
}

void transfer(struct side *from, struct side *to, size_t len)
{
	static _Atomic unsigned transfers;
	unsigned seed = ++transfers;

	fill(from->buf, len, seed);
	post_recv(to, 0, to->prefix + len, to);
	post_send(from, 0, len, from);
	expect_completion(from->txcq, from);
	struct fi_cq_tagged_entry received = expect_completion(to->rxcq, to);

	if (to->opts.format != FI_CQ_FORMAT_CONTEXT)
		CHECK_EQ(received.len, to->prefix + len);
	CHECK_FILLED(to->buf + to->prefix, len, seed);
}
