/*
 * An RPC server that has never heard of its clients. A call's tag says which procedure it wants,
 * and the answer goes back under the same tag. With FI_SOURCE_ERR a stranger's first call is an
 * error entry that holds its address; fi_cq_sreadfrom names it from then on.
 */
#include <ctype.h>

#include <rdma/fi_tagged.h>

#include "setup.h"

#define CLIENTS 3

enum procedure { UPPER, REVERSE, PROCEDURES };
static const char *const procedure_names[] = { "upper", "reverse" };

static const char *address;
static struct sockaddr_storage server_name;

static void run(enum procedure procedure, const char *argument, char *result)
{
	size_t len = strlen(argument);

	for (size_t i = 0; i < len; i++)
		result[i] = procedure == UPPER ? toupper(argument[i]) : argument[len - 1 - i];
	result[len] = 0;
}

/* Answers one call, whatever its tag. No buffer needs registering. */
static void serve(struct node *server, struct fid_ep *ep)
{
	char argument[SLOT_SIZE] = "", result[SLOT_SIZE];
	struct fi_cq_tagged_entry entry;
	fi_addr_t client;

	TRY(fi_trecv(ep, argument, sizeof(argument) - 1, NULL, FI_ADDR_UNSPEC, 0, ~0ULL, NULL));
	ssize_t count = fi_cq_sreadfrom(server->rxcq, &entry, 1, &client, NULL, TIMEOUT_MS);

	if (count == -FI_EAVAIL) {
		struct fi_cq_err_entry error = { 0 };
		char shown[128];
		size_t len = sizeof(shown);

		TRY(fi_cq_readerr(server->rxcq, &error, 0));
		EXPECT(error.err == FI_EADDRNOTAVAIL);
		EXPECT(fi_av_insert(server->av, error.err_data, 1, &client, 0, NULL) == 1);
		printf("stranger at %s is now client %d\n",
		       fi_av_straddr(server->av, error.err_data, shown, &len), (int)client);
		entry.tag = error.tag; /* The call was delivered all the same. */
	} else {
		TRY(count);
	}
	EXPECT(entry.tag < PROCEDURES);
	printf("client %d calls %s(%s)\n", (int)client, procedure_names[entry.tag], argument);
	run(entry.tag, argument, result);
	TRY(fi_tinject(ep, result, strlen(result) + 1, client, entry.tag));
}

/* A client knows the server's address and nothing else. It has both calls under way at once. */
static void *call(void *argument)
{
	char results[PROCEDURES][SLOT_SIZE];
	struct node client;
	fi_addr_t server;

	open_node(&client, find(FI_EP_RDM, FI_TAGGED, address, NULL, FI_SOURCE));
	struct fid_ep *ep = open_endpoint(&client, client.info, NULL, NULL);

	EXPECT(fi_av_insert(client.av, &server_name, 1, &server, 0, NULL) == 1);
	for (enum procedure tag = 0; tag < PROCEDURES; tag++) {
		TRY(fi_trecv(ep, results[tag], SLOT_SIZE, NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
		TRY(fi_tinject(ep, argument, strlen(argument) + 1, server, tag));
	}
	for (int i = 0; i < PROCEDURES; i++)
		next_context(client.rxcq);
	printf("%s came back as %s and %s\n", (char *)argument, results[UPPER], results[REVERSE]);
	TRY(fi_close(&ep->fid));
	close_node(&client);
	return NULL;
}

int main(int argc, char **argv)
{
	static char arguments[CLIENTS][8] = { "rpc a", "rpc b", "rpc c" };
	static struct node server;
	pthread_t clients[CLIENTS];
	size_t len = sizeof(server_name);

	address = address_argument(argc, argv);
	open_node(&server, find(FI_EP_RDM, FI_TAGGED | FI_SOURCE | FI_SOURCE_ERR, address, NULL, FI_SOURCE));
	struct fid_ep *ep = open_endpoint(&server, server.info, NULL, NULL);

	TRY(fi_getname(&ep->fid, &server_name, &len));
	for (int i = 0; i < CLIENTS; i++)
		EXPECT(!pthread_create(&clients[i], NULL, call, arguments[i]));
	for (int i = 0; i < CLIENTS * PROCEDURES; i++)
		serve(&server, ep);
	/* Closing waits until the answers have left. */
	TRY(fi_close(&ep->fid));
	close_node(&server);
	for (int i = 0; i < CLIENTS; i++)
		pthread_join(clients[i], NULL);
}
