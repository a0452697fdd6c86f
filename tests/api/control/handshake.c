/* What a handshake leaves in the two QPs, and how it ends when the link or the program gives up. */
#include <infiniband/ib.h>

#include "traffic.h"

/* The QPs of one connection, which are the only ones. */
static void connected_qps(struct simnic_qp qps[2])
{
	struct pair p = msg_pair(DEFAULTS);

	transfer(p.a, p.b, 8);
	CHECK_EQ(simnic()->qps(qps, 2), 2);
}

static void check_rnr_settings(int timer)
{
	struct simnic_qp qps[2];

	connected_qps(qps);
	for (int i = 0; i < 2; i++) {
		CHECK_EQ(qps[i].attr.min_rnr_timer, timer);
		CHECK_EQ(qps[i].attr.rnr_retry, 7);
	}
}

/* rdma_cm's own value is 0, which stands for 655 ms. */
TEST(handshake_sets_stocks_rnr_timer, .tags = SIM, .needs = DEV_RNR_RETRY)
{
	check_rnr_settings(12);
}

TEST(handshake_sets_the_chosen_rnr_timer, .tags = SIM, .needs = DEV_RNR_RETRY,
     .env = { "FI_RUSTVERBS_MIN_RNR_TIMER=3" })
{
	check_rnr_settings(3);
}

TEST(handshake_agrees_on_ece_options, .profile = "ece")
{
	struct simnic_qp qps[2];

	connected_qps(qps);
	CHECK_NE(qps[0].ece, 0);
	CHECK_EQ(qps[1].ece, qps[0].ece);
}

static void by_gid(struct fi_info *hints)
{
	hints->addr_format = FI_SOCKADDR_IB;
}

static struct side *side_by_gid(void)
{
	const struct opts *opts = OPTS(.tune = by_gid);

	return open_side_on(get_info(hints_for(FI_EP_MSG, opts), NULL, NULL, 0), opts);
}

static uint16_t service_of(struct name name)
{
	return be64toh(((struct sockaddr_ib *)name.bytes)->sib_sid);
}

/* The kernel tells the server no port, and takes the partition from the client's source. */
TEST(handshake_by_gid_carries_the_port_and_the_partition, .profile = "ib,two-pkeys")
{
	struct side *server = listen_on(side_by_gid()), *client = side_by_gid();
	struct name destination = name_of(&server->pep->fid);
	struct simnic_qp qps[2];

	((struct sockaddr_ib *)destination.bytes)->sib_pkey = htons(0x8001);
	OK(fi_connect(enabled_ep(client, client->info, NULL), destination.bytes, NULL, 0));
	struct event request = expect_event_driving(server->eq, FI_CONNREQ, &server->pep->fid, client->eq);

	OK(fi_accept(enabled_ep(server, request.info, NULL), NULL, 0));
	expect_event_driving(client->eq, FI_CONNECTED, &client->ep->fid, server->eq);
	CHECK_NE(service_of(name_of(&client->ep->fid)), 0);
	CHECK_EQ(service_of(peer_name(server->ep)), service_of(name_of(&client->ep->fid)));
	CHECK_EQ(simnic()->qps(qps, 2), 2);
	CHECK_EQ(qps[0].attr.pkey_index, 1);
	CHECK_EQ(qps[1].attr.pkey_index, 1);
}

TEST(handshake_can_be_given_up_before_the_server_answers)
{
	struct side *server = open_server(DEFAULTS);
	struct side *client = open_client(name_of(&server->pep->fid), DEFAULTS);

	for (int shutdown = 0; shutdown < 2; shutdown++) {
		struct fid_ep *ep = start_connect(client, NULL);
		struct event request =
			expect_event_driving(server->eq, FI_CONNREQ, &server->pep->fid, client->eq);

		/* On iWARP the kernel would sleep here until the answer, which this thread gives. */
		if (shutdown)
			OK(fi_shutdown(ep, 0));
		CLOSE(ep);
		OK(fi_reject(server->pep, request.info->handle, NULL, 0));
		expect_no_event(client->eq);
	}
	connect_sides(client, server, NULL);
}

#define ATTEMPTS 12

/* An endpoint's context. */
struct attempt {
	int outcomes, shutdowns;
	bool connected;
};

struct flap {
	struct pair p;
	struct attempt dialled[ATTEMPTS], accepted[ATTEMPTS];
	int dials, accepts;
};

static void accept_request(struct flap *flap, struct fi_info *request)
{
	CHECK_LE(flap->accepts + 1, ATTEMPTS);
	struct fid_ep *ep = enabled_ep(flap->p.b, own_info(request), &flap->accepted[flap->accepts]);

	if (fi_accept(ep, NULL, 0))
		CLOSE(ep);
	else
		flap->accepts++;
}

static void count_event(struct flap *flap, struct fid_eq *eq)
{
	struct fi_eq_err_entry error = { 0 };
	struct fi_eq_cm_entry entry;
	uint32_t type = 0;
	ssize_t len = fi_eq_read(eq, &type, &entry, sizeof(entry), 0);

	if (len == -FI_EAGAIN)
		return;
	if (len == -FI_EAVAIL) {
		CHECK_EQ(fi_eq_readerr(eq, &error, 0), sizeof(error));
		entry.fid = error.fid;
	}
	if (type == FI_CONNREQ)
		return accept_request(flap, entry.info);
	CHECK_EQ(entry.fid->fclass, FI_CLASS_EP);
	struct attempt *attempt = entry.fid->context;

	if (type == FI_SHUTDOWN) {
		CHECK(attempt->connected);
		CHECK_EQ(++attempt->shutdowns, 1);
	} else {
		CHECK_EQ(++attempt->outcomes, 1);
		attempt->connected = type == FI_CONNECTED;
	}
}

/* Handles an event on each side, and says whether every attempt has its outcome. */
static bool settled(struct flap *flap)
{
	int outcomes = 0;

	count_event(flap, flap->p.a->eq);
	count_event(flap, flap->p.b->eq);
	for (int i = 0; i < ATTEMPTS; i++)
		outcomes += flap->dialled[i].outcomes + flap->accepted[i].outcomes;
	return outcomes == flap->dials + flap->accepts;
}

/* The provider waits 15 to 18 s for an answer that may have been lost with the link. */
static void settle(struct flap *flap)
{
	for (int64_t deadline = now_ms() + 18000 + PATIENCE_MS; !settled(flap);)
		if (!keep_waiting(deadline))
			FAIL("an attempt has had no event");
}

/* The link changes at a different step of each handshake. Says whether one more then connects. */
static bool dial_while_flapping(void (*set_link)(bool up))
{
	const struct opts *small = OPTS(.tx_size = 4, .rx_size = 4);
	struct flap *flap = zeroed(sizeof(*flap));

	flap->p.b = open_server(small);
	flap->p.a = open_client(name_of(&flap->p.b->pep->fid), small);
	while (flap->dials < ATTEMPTS - 2) {
		int round = flap->dials / 2;

		for (int up = 0; up < 2; up++) {
			struct fid_ep *ep =
				enabled_ep(flap->p.a, flap->p.a->info, &flap->dialled[flap->dials]);

			/* A call that fails is the attempt's one outcome. */
			if (fi_connect(ep, flap->p.a->info->dest_addr, NULL, 0))
				flap->dialled[flap->dials].outcomes++;
			flap->dials++;
			for (int step = 0; step < round % 4; step++)
				count_event(flap, step % 2 ? flap->p.b->eq : flap->p.a->eq);
			set_link(up);
		}
	}
	struct attempt *last = &flap->dialled[flap->dials++];

	start_connect(flap->p.a, last);
	settle(flap);
	for (int i = 0; i < 4 * ATTEMPTS; i++)
		CHECK(settled(flap));
	return last->connected;
}

static void set_simulated_link(bool up)
{
	simnic()->set_port(1, up);
}

TEST(flap_leaves_each_attempt_one_event, .tags = SIM)
{
	CHECK(dial_while_flapping(set_simulated_link));
}

static void set_guest_link(bool up)
{
	shell("ip link set $RUSTVERBS_TEST_NETDEV %s", up ? "up" : "down");
	if (up)
		shell("ip address replace %s/64 dev $RUSTVERBS_TEST_NETDEV", test_addr6());
}

static void dial_on_the_guest_link(struct peer parent)
{
	(void)parent;
	CHECK(dial_while_flapping(set_guest_link) || !on_iwarp());
}

TEST(flap_of_a_kernel_link_leaves_each_attempt_one_event, .tags = RXE | LAST, .timeout = 120)
{
	join(spawn(dial_on_the_guest_link));
	/* Soft-RoCE's connection manager can fall silent for good, so the device is made anew. That
	 * waits for every process that has used it to end. */
	shell("rdma link delete $RUSTVERBS_TEST_DEVICE && rdma link add $RUSTVERBS_TEST_DEVICE "
	      "type $RUSTVERBS_GUEST_DEVICE netdev $RUSTVERBS_TEST_NETDEV");
}

static void ask_automatic(struct fi_info *hints)
{
	hints->domain_attr->control_progress = FI_PROGRESS_AUTO;
}

/* A server that reads no EQ stands for a request that went down with the link. */
TEST(flap_bounds_the_wait_for_an_answer_that_never_comes, .tags = SIM | HEAVY)
{
	struct name server = name_of(&open_server(DEFAULTS)->pep->fid);
	struct side *clients[] = { open_client(server, DEFAULTS),
				   open_client(server, OPTS(.tune = ask_automatic)) };
	struct fi_eq_cm_entry entry;

	set_simulated_link(false);
	set_simulated_link(true);
	for (size_t i = 0; i < COUNT(clients); i++)
		start_connect(clients[i], NULL);
	for (size_t i = 0; i < COUNT(clients); i++) {
		struct side *side = clients[i];

		CHECK_EQ(fi_eq_sread(side->eq, &(uint32_t){ 0 }, &entry, sizeof(entry), 40000, 0), -FI_EAVAIL);
		CHECK_EQ(expect_eq_error(side->eq, &side->ep->fid, NULL).err, FI_ETIMEDOUT);
		expect_no_event(side->eq);
	}
}
