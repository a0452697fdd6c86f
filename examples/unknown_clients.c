/*
 * A datagram server that does not know its clients. With FI_SOURCE_ERR a stranger's first
 * datagram is an error entry that holds its address; fi_cq_sreadfrom names it from then on.
 */
#include "setup.h"

#define CLIENTS 3

static struct node server, clients;

/* Answers one datagram, and returns its sender. */
static fi_addr_t serve(struct fid_ep *ep)
{
	struct fi_cq_msg_entry entry;
	fi_addr_t sender;
	char *text;
	ssize_t result = fi_cq_sreadfrom(server.rxcq, &entry, 1, &sender, NULL, TIMEOUT_MS);

	if (result == -FI_EAVAIL) {
		struct fi_cq_err_entry error = { 0 };
		char shown[128];
		size_t len = sizeof(shown);

		TRY(fi_cq_readerr(server.rxcq, &error, 0));
		EXPECT(error.err == FI_EADDRNOTAVAIL);
		EXPECT(fi_av_insert(server.av, error.err_data, 1, &sender, 0, NULL) == 1);
		printf("stranger at %s is now sender %d\n",
		       fi_av_straddr(server.av, error.err_data, shown, &len), (int)sender);
		text = error.op_context; /* The datagram was delivered all the same. */
	} else {
		TRY(result);
		text = entry.op_context;
	}
	printf("sender %d says: %s\n", (int)sender, text);
	send_text(ep, sender, text);
	receive_into(&server, ep, text);
	return sender;
}

int main(int argc, char **argv)
{
	const char *address = address_argument(argc, argv);
	struct fid_ep *ep, *client[CLIENTS];
	char name[64], text[SLOT_SIZE];
	size_t len = sizeof(name);
	fi_addr_t to_server;

	open_node(&server, find(FI_EP_DGRAM, FI_SOURCE | FI_SOURCE_ERR, address, NULL, FI_SOURCE));
	ep = open_endpoint(&server, server.info, NULL, NULL);
	receive_into(&server, ep, server.slots[0]);

	/* The clients are told the server's address. The server is told nothing. */
	TRY(fi_getname(&ep->fid, name, &len));
	open_node(&clients, find(FI_EP_DGRAM, 0, address, NULL, FI_SOURCE));
	EXPECT(fi_av_insert(clients.av, name, 1, &to_server, 0, NULL) == 1);
	for (int i = 0; i < CLIENTS; i++)
		client[i] = open_endpoint(&clients, clients.info, NULL, NULL);

	for (int turn = 0; turn < 2 * CLIENTS; turn++) {
		int i = turn % CLIENTS;

		snprintf(text, sizeof(text), "%s from client %d", turn < CLIENTS ? "hello" : "more", i);
		receive_into(&clients, client[i], clients.slots[i]);
		send_text(client[i], to_server, text);
		EXPECT(serve(ep) == (fi_addr_t)i);
		EXPECT(!strcmp(next_context(clients.rxcq), text));
	}

	for (int i = 0; i < CLIENTS; i++)
		TRY(fi_close(&client[i]->fid));
	TRY(fi_close(&ep->fid));
	close_node(&clients);
	close_node(&server);
}
