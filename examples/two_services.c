/*
 * Two datagram endpoints in one domain, each with a service of its own. A sender finds one with
 * fi_getinfo and the other with fi_av_insertsvc, and each gets only its own traffic.
 */
#include "setup.h"

static const char *const services[] = { "7001", "7002" };
static struct node server, client;

int main(int argc, char **argv)
{
	const char *address = address_argument(argc, argv);
	struct fid_ep *ep[2], *sender;
	fi_addr_t to[2];

	open_node(&server, find(FI_EP_DGRAM, 0, address, NULL, FI_SOURCE));
	for (int i = 0; i < 2; i++) {
		struct fi_info *info = find(FI_EP_DGRAM, 0, address, services[i], FI_SOURCE);

		ep[i] = open_endpoint(&server, info, NULL, NULL);
		receive_into(&server, ep[i], server.slots[i]);
		fi_freeinfo(info);
	}

	open_node(&client, find(FI_EP_DGRAM, 0, address, services[0], 0));
	sender = open_endpoint(&client, client.info, NULL, NULL);
	EXPECT(fi_av_insert(client.av, client.info->dest_addr, 1, &to[0], 0, NULL) == 1);
	EXPECT(fi_av_insertsvc(client.av, address, services[1], &to[1], 0, NULL) == 1);

	for (int i = 1; i >= 0; i--) {
		char text[SLOT_SIZE];

		snprintf(text, sizeof(text), "a datagram for %s", services[i]);
		send_text(sender, to[i], text);
		EXPECT(next_context(server.rxcq) == server.slots[i]);
		EXPECT(!strcmp(server.slots[i], text));
		printf("service %s got: %s\n", services[i], server.slots[i]);
	}

	TRY(fi_close(&sender->fid));
	TRY(fi_close(&ep[0]->fid));
	TRY(fi_close(&ep[1]->fid));
	close_node(&client);
	close_node(&server);
}
