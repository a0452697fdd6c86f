/* Who sent a message: FI_SOURCE, FI_SOURCE_ERR, user ids and the CQ extension. */
#include <rdma/fi_ext_rustverbs.h>

#include "rdm/rdm.h"

RDM_TEST(source_names_each_sender)
{
	for (enum fi_av_type type = FI_AV_MAP; type <= FI_AV_TABLE; type++) {
		struct side *server = open_rdm(OPTS(.caps = FI_SOURCE, .av_type = type));

		EACH(len, size_classes) {
			struct side *client = open_rdm(DEFAULTS);

			client->peer = learn(client, server);
			CHECK_EQ(pass(client, server, *len).source, FI_ADDR_NOTAVAIL);
			server->peer = learn(server, client);
			CHECK_EQ(pass(client, server, *len).source, server->peer);
			check_same_name(lookup(server->av, server->peer), name_of(&client->ep->fid));
			pass(server, client, *len);
			if (*len == SMALL) {
				OK(fi_av_remove(server->av, &server->peer, 1, 0));
				CHECK_EQ(pass(client, server, *len).source, FI_ADDR_NOTAVAIL);
			}
		}
	}
}

void check_stranger_is_named(struct side *server, struct side *client, size_t len, bool unexpected)
{
	client->peer = learn(client, server);
	void *out = SEND(client, filled(len, 1), len, 9, .flags = FI_REMOTE_CQ_DATA, .data = 77);

	turn_for(unexpected ? 50 : 0);
	void *in = RECV(server, blank(len), len, 0, 0xf);
	struct outcome outcome = failed_with(server, in, FI_EADDRNOTAVAIL);

	/* The message is delivered all the same. */
	CHECK_FLAGS(outcome.entry.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
	CHECK_EQ(outcome.entry.len, len);
	CHECK_EQ(outcome.entry.tag, 9);
	CHECK_EQ(outcome.entry.data, 77);
	CHECK_FILLED(in, len, 1);
	succeeded(client, out);
	check_same_name(outcome.stranger, name_of(&client->ep->fid));
	server->peer = insert(server, outcome.stranger);
	pass(server, client, len);
	CHECK_EQ(pass(client, server, len).source, server->peer);
}

RDM_TEST(source_is_for_receives_only_where_sends_share_their_cq)
{
	struct pair p = connected_pair(OPTS(.caps = FI_SOURCE, .one_cq = true));

	for (int round = 0; round < 3; round++) {
		CHECK_EQ(pass(p.b, p.a, 8).source, p.a->peer);
		CHECK_EQ(succeeded(p.a, SEND(p.a, filled(8, 1), 8)).source, FI_ADDR_NOTAVAIL);
		received(p.b, RECV(p.b, blank(8), 8), 8, 1);
	}
}

RDM_TEST(source_error_hands_over_a_strangers_address)
{
	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		struct side *server = open_rdm(OPTS(.caps = FI_SOURCE | FI_SOURCE_ERR, .ipv6 = ipv6));

		EACH(len, size_classes)
			check_stranger_is_named(server, open_rdm(OPTS(.ipv6 = ipv6)), *len, (len - size_classes + ipv6) % 2);
	}
}

RDM_TEST(source_is_the_user_id)
{
	struct side *server = open_rdm(OPTS(.caps = FI_SOURCE | FI_AV_USER_ID)), *client = open_rdm(DEFAULTS);

	client->peer = learn(client, server);
	server->peer = 0xabcdef;
	CHECK_EQ(fi_av_insert(server->av, name_of(&client->ep->fid).bytes, 1, &server->peer, FI_AV_USER_ID, NULL), 1);
	EACH(len, size_classes)
		CHECK_EQ(pass(client, server, *len).source, 0xabcdef);
	pass(server, client, SMALL);
}

RDM_TEST(extension_names_the_receiving_endpoint)
{
	struct side *server = open_rdm(DEFAULTS), *client = open_rdm(DEFAULTS);
	struct fid_ep *eps[] = { server->ep, enabled_ep(server, server->info, NULL) }, *named;
	struct fi_cq_err_entry entry = { 0 };
	ssize_t result;

	pause_side(server);
	for (int i = 0; i < 4; i++) {
		struct fid_ep *ep = eps[i % 2];
		bool truncated = i >= 2;

		client->peer = insert(client, name_of(&ep->fid));
		OK(fi_trecv(ep, server->buf, truncated ? 1 : 8, NULL, FI_ADDR_UNSPEC, 0, 0, CTX(i)));
		POSTED(fi_tinject(client->ep, "message", 8, client->peer, 0));
		TURN_UNTIL((result = fi_cq_readfromconn(server->rxcq, &entry, 1, &named)) != -FI_EAGAIN);
		if (truncated) {
			CHECK_EQ(result, -FI_EAVAIL);
			result = fi_cq_readerrfromconn(server->rxcq, &entry, &named, 0);
		}
		CHECK_EQ(result, 1);
		CHECK_EQ(entry.op_context, CTX(i));
		CHECK_EQ(named, ep);
	}
}
