/*
 * Many threads connect through one EQ. Any thread may read any thread's event, so the event's
 * fid, and the context given to fi_endpoint, say whose it is.
 */
#include "setup.h"

#define THREADS 4
#define EACH 2
#define CALLS (THREADS * EACH)

struct call {
	struct fid_ep *ep;
	char label[SLOT_SIZE];
};

static struct sockaddr_storage server_name;
static struct node server, clients;
static struct call calls[THREADS][EACH];

static void *place_calls(void *own_calls)
{
	struct call *own = own_calls;

	for (struct call *call = own; call < own + EACH; call++) {
		call->ep = open_endpoint(&clients, clients.info, NULL, call);
		TRY(fi_connect(call->ep, &server_name, call->label, strlen(call->label)));
	}
	for (int i = 0; i < EACH; i++) {
		struct event event = next_event(&clients);
		struct call *call = event.fid->context;

		/* The server echoes the connection data, which keeps its exact length. */
		EXPECT(event.type == FI_CONNECTED && event.fid == &call->ep->fid);
		EXPECT(event.data_len == strlen(call->label) && !strcmp(event.data, call->label));
		printf("connected: %s\n", call->label);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	const char *address = address_argument(argc, argv);
	struct fid_pep *pep = open_listener(&server, address, &server_name);
	struct fid_ep *accepted[CALLS], **next = accepted;
	pthread_t threads[THREADS];

	open_node(&clients, find(FI_EP_MSG, 0, address, NULL, FI_SOURCE));
	for (int t = 0; t < THREADS; t++) {
		for (int i = 0; i < EACH; i++)
			snprintf(calls[t][i].label, SLOT_SIZE, "thread %d, call %d", t, i);
		EXPECT(!pthread_create(&threads[t], NULL, place_calls, calls[t]));
	}
	for (int events = 0; events < 2 * CALLS; events++) {
		struct event event = next_event(&server);

		if (event.type == FI_CONNREQ)
			*next++ = answer(&server, event, NULL, NULL);
		else
			EXPECT(event.type == FI_CONNECTED);
	}
	for (int t = 0; t < THREADS; t++)
		pthread_join(threads[t], NULL);

	for (int i = 0; i < CALLS; i++) {
		TRY(fi_close(&accepted[i]->fid));
		struct event event = next_event(&clients);
		struct call *call = event.fid->context;

		EXPECT(event.type == FI_SHUTDOWN);
		printf("shut down: %s\n", call->label);
		TRY(fi_close(&call->ep->fid));
	}
	TRY(fi_close(&pep->fid));
	close_node(&clients);
	close_node(&server);
}
