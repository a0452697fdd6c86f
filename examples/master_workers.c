/*
 * One master, a connection to each worker, one pair of CQs. Each endpoint has receives of its
 * own, so the context alone names the worker. One worker's end disturbs no other.
 */
#include "setup.h"

#define WORKERS 3
#define ROUNDS 3
#define QUITTER 1 /* leaves after one round */

struct worker {
	struct fid_ep *ep;
	int number, reports;
};

static struct sockaddr_storage master_name;
static struct node master, staff;

static void *run_workers(void *eps)
{
	struct fid_ep **ep = eps;
	char text[SLOT_SIZE];

	for (int i = 0; i < WORKERS; i++)
		ep[i] = dial(&staff, &master_name, "");
	for (int turn = 0; turn < ROUNDS * WORKERS; turn++) {
		int i = turn % WORKERS, round = turn / WORKERS;

		snprintf(text, sizeof(text), "%d", round);
		if (i != QUITTER || round == 0)
			send_text(ep[i], 0, text);
		else if (round == 1)
			TRY(fi_close(&ep[i]->fid));
	}
	return NULL;
}

static char *slot_of(struct worker *worker, int round)
{
	return master.slots[worker->number * ROUNDS + round];
}

static void hire(struct worker *worker, struct event request)
{
	worker->ep = answer(&master, request, NULL, worker);
	for (int round = 0; round < ROUNDS; round++)
		TRY(fi_recv(worker->ep, slot_of(worker, round), SLOT_SIZE, fi_mr_desc(master.mr),
			    FI_ADDR_UNSPEC, worker));
}

/* Every posted receive comes back with its context, as a report or as an error. */
static void collect(void)
{
	struct fi_cq_err_entry error = { 0 };
	struct fi_cq_msg_entry entry;
	ssize_t result = fi_cq_sread(master.rxcq, &entry, 1, NULL, TIMEOUT_MS);
	struct worker *worker;

	if (result == -FI_EAVAIL) {
		TRY(fi_cq_readerr(master.rxcq, &error, 0));
		worker = error.op_context;
		EXPECT(error.err == FI_ECANCELED && worker->number == QUITTER);
		printf("worker %d will not report round %d\n", worker->number, worker->reports);
	} else {
		TRY(result);
		worker = entry.op_context;
		EXPECT(atoi(slot_of(worker, worker->reports)) == worker->reports);
		printf("worker %d reports round %d\n", worker->number, worker->reports);
	}
	worker->reports++;
}

int main(int argc, char **argv)
{
	const char *address = address_argument(argc, argv);
	struct fid_pep *pep = open_listener(&master, address, &master_name);
	struct worker workers[WORKERS];
	struct fid_ep *ep[WORKERS];
	struct event event;
	pthread_t thread;

	open_node(&staff, find(FI_EP_MSG, 0, address, NULL, FI_SOURCE));
	EXPECT(!pthread_create(&thread, NULL, run_workers, ep));
	for (int hired = 0; (event = next_event(&master)).type != FI_SHUTDOWN;) {
		if (event.type == FI_CONNREQ) {
			workers[hired] = (struct worker){ .number = hired };
			hire(&workers[hired++], event);
		}
	}
	printf("worker %d has gone\n", ((struct worker *)event.fid->context)->number);
	for (int i = 0; i < WORKERS * ROUNDS; i++)
		collect();

	pthread_join(thread, NULL);
	for (int i = 0; i < WORKERS; i++) {
		TRY(fi_close(&workers[i].ep->fid));
		if (i != QUITTER)
			TRY(fi_close(&ep[i]->fid));
	}
	TRY(fi_close(&pep->fid));
	close_node(&staff);
	close_node(&master);
}
