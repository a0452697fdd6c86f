/* A listener that was asked for on the loopback address takes requests from this host alone. */
#include <poll.h>

#include "traffic.h"

static struct side *listen_at(const char *node, const struct opts *opts)
{
	return listen_on(open_side_on(get_info(hints_for(FI_EP_MSG, opts), node, "0", FI_SOURCE), opts));
}

/* Where peers find it, whatever address it was asked for on. */
static struct name outside_name(struct side *server)
{
	return socket_name(server->opts.ipv6 ? test_addr6() : test_addr(),
			   port_of(name_of(&server->pep->fid).bytes));
}

static struct side *listen_by_setname(const char *node, const struct opts *opts)
{
	struct side *side = open_side(FI_EP_MSG, opts);
	struct name name = socket_name(node, 0);

	OK(fi_passive_ep(side->fabric, side->info, &side->pep, NULL));
	OWN(side->pep);
	OK(fi_setname(&side->pep->fid, name.bytes, name.len));
	OK(fi_pep_bind(side->pep, &side->eq->fid, 0));
	OK(fi_listen(side->pep));
	return side;
}

static const struct {
	const char *node;
	struct side *(*listen)(const char *node, const struct opts *opts);
	bool ipv6, open_to_others;
} ways[] = {
	{ "127.0.0.1", listen_at, .open_to_others = false },
	{ "localhost", listen_at, .open_to_others = false },
	{ "::1", listen_at, .ipv6 = true },
	{ "127.0.1.1", listen_at, .open_to_others = true },
	{ "0.0.0.0", listen_at, .open_to_others = true },
	{ "127.0.0.1", listen_by_setname, .open_to_others = false },
};

TEST(loopback_listener_takes_this_host)
{
	/* Not fi_setname: the simulated NIC has no such address, and iWARP listens only on that one. */
	for (size_t i = 0; i < COUNT(ways) - (on_sim() || on_iwarp()); i++) {
		const struct opts *opts = OPTS(.ipv6 = ways[i].ipv6);

		note("way %zu, on %s", i, ways[i].node);
		struct side *server = ways[i].listen(ways[i].node, opts);

		connect_sides(open_client(outside_name(server), opts), server, NULL);
	}
}

TEST(loopback_listener_refuses_another_host, .tags = PAIR)
{
	for (size_t i = 0; i < COUNT(ways); i++) {
		const struct opts *opts = OPTS(.ipv6 = ways[i].ipv6);
		struct side *side;
		struct name name;

		note("way %zu, on %s", i, ways[i].node);
		if (role == SERVER) {
			side = ways[i].listen(ways[i].node, opts);
			name = outside_name(side);
			tell(other_guest, &name, sizeof(name));
			if (ways[i].open_to_others) {
				accept_next(side, NULL);
				expect_event(side->eq, FI_CONNECTED, &side->ep->fid);
			} else {
				EVENTUALLY((CHECK(!poll_event(side->eq, &(struct event){ 0 })),
					    poll(&(struct pollfd){ other_guest.fd, POLLIN, 0 }, 1, 0)));
			}
		} else {
			hear(other_guest, &name, sizeof(name));
			side = open_client(name, opts);
			start_connect(side, NULL);
			if (ways[i].open_to_others)
				expect_event(side->eq, FI_CONNECTED, &side->ep->fid);
			else
				CHECK_EQ(expect_eq_error(side->eq, &side->ep->fid, NULL).err, FI_ECONNREFUSED);
		}
		meet(other_guest);
	}
}

static void without_modes(struct fi_info *hints)
{
	hints->mode = 0;
	hints->addr_format = FI_SOCKADDR_IN;
}

/* Whether the client's message reaches an RDM endpoint of the server that was opened on node. */
static bool reaches(const char *provider, const char *node)
{
	const struct opts *opts = OPTS(.provider = provider, .one_cq = true, .tune = without_modes);
	struct fi_info *info = get_info(hints_for(FI_EP_RDM, opts), role == SERVER ? node : test_addr(),
					NULL, FI_SOURCE);
	struct side *side = open_side_on(info, opts);
	struct name name = name_of(&enabled_ep(side, info, NULL)->fid);
	struct fi_cq_err_entry outcome = { 0 };
	bool arrived = false, posted = role == SERVER;

	if (role == SERVER) {
		post_recv(side, 0, 8, CTX(1));
		tell(other_guest, &name, sizeof(name));
	} else {
		hear(other_guest, &name, sizeof(name));
		side->peer = insert(side, name);
	}
	/* rxm dials a peer that refuses it for ever. */
	for (int64_t deadline = now_ms() + 4000; !arrived && keep_waiting(deadline);) {
		posted = posted || !fi_send(side->ep, side->buf, 8, side->desc, side->peer, CTX(1));
		arrived = poll_outcome(side->txcq, &outcome) && !outcome.err;
	}
	meet(other_guest);
	return arrived;
}

TEST(loopback_rxm_endpoint_refuses_another_host, .tags = PAIR,
     .env = { "FI_PROVIDER=rustverbs,ofi_rxm" })
{
	CHECK(reaches("rustverbs;ofi_rxm", test_addr()));
	CHECK(!reaches("rustverbs;ofi_rxm", "127.0.0.1"));
}

TEST(loopback_native_endpoint_refuses_another_host, .tags = PAIR)
{
	CHECK(reaches("rustverbs", test_addr()));
	CHECK(!reaches("rustverbs", "127.0.0.1"));
}
