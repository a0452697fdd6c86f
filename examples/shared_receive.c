/*
 * Many connections, one shared receive context, one CQ. fi_cq_sreadfromconn gives the endpoint
 * that each message arrived on, and its fid.context is the application's own.
 */
#include <rdma/fi_ext_rustverbs.h>

#include "setup.h"

#define CLIENTS 3
#define MESSAGES 2

struct session {
	struct fid_ep *ep;
	char user[SLOT_SIZE];
};

static const char *const users[CLIENTS] = { "red", "green", "blue" };
static struct sockaddr_storage server_name;
static struct node server, clients;

static void *run_clients(void *eps)
{
	struct fid_ep **ep = eps;
	char text[SLOT_SIZE];

	for (int i = 0; i < CLIENTS; i++)
		ep[i] = dial(&clients, &server_name, users[i]);
	for (int turn = 0; turn < CLIENTS * MESSAGES; turn++) {
		snprintf(text, sizeof(text), "%s message %d", users[turn % CLIENTS], turn / CLIENTS);
		send_text(ep[turn % CLIENTS], 0, text);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	const char *address = address_argument(argc, argv);
	struct fid_pep *pep = open_listener(&server, address, &server_name);
	struct session sessions[CLIENTS], *next = sessions;
	struct fid_ep *srx, *client[CLIENTS];
	pthread_t thread;

	TRY(fi_srx_context(server.domain, server.info->rx_attr, &srx, NULL));
	for (int i = 0; i < SLOTS; i++)
		receive_into(&server, srx, server.slots[i]);

	open_node(&clients, find(FI_EP_MSG, 0, address, NULL, FI_SOURCE));
	EXPECT(!pthread_create(&thread, NULL, run_clients, client));
	for (int connected = 0; connected < CLIENTS;) {
		struct event event = next_event(&server);

		if (event.type == FI_CONNREQ) {
			strcpy(next->user, event.data);
			next->ep = answer(&server, event, srx, next);
			next++;
		}
		connected += event.type == FI_CONNECTED;
	}

	for (int received = 0; received < CLIENTS * MESSAGES;) {
		struct fi_cq_msg_entry entries[4];
		struct fid_ep *from[4];
		int count = TRY(fi_cq_sreadfromconn(server.rxcq, entries, 4, from, NULL, TIMEOUT_MS));

		for (int i = 0; i < count; i++, received++) {
			struct session *session = from[i]->fid.context;
			char *text = entries[i].op_context;

			printf("connection %s says: %s\n", session->user, text);
			EXPECT(!strncmp(text, session->user, strlen(session->user)));
			receive_into(&server, srx, text);
		}
	}

	pthread_join(thread, NULL);
	for (int i = 0; i < CLIENTS; i++) {
		TRY(fi_close(&client[i]->fid));
		TRY(fi_close(&sessions[i].ep->fid));
	}
	TRY(fi_close(&srx->fid));
	TRY(fi_close(&pep->fid));
	close_node(&clients);
	close_node(&server);
}
