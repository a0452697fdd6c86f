/* Peers that die, and a network that loses packets. */
#include <signal.h>

#include "traffic.h"

#define WINDOW 16
#define CHUNK 16384
#define STREAMING OPTS(.caps = FI_RMA, .buf_size = 2 * WINDOW * CHUNK)

static bool victim_serves;

static void receive_for_ever(struct peer parent)
{
	struct side *side = msg_with(parent, victim_serves, STREAMING);

	for (int posted = 0;; posted++) {
		if (posted >= WINDOW)
			next_completion(side->rxcq);
		post_recv(side, 0, CHUNK, NULL);
	}
}

static void survive_death_in_mid_transfer(bool serving)
{
	victim_serves = !serving;
	struct peer victim = spawn(receive_for_ever);
	struct side *side = msg_with(victim, serving, STREAMING);
	int sent = 0;

	for (int i = 0; i < WINDOW; i++)
		post_recv(side, CHUNK, 8, CTX(i));
	for (; sent < 4 * WINDOW; sent++) {
		if (sent >= WINDOW)
			expect_completion(side->txcq, CTX(sent - WINDOW));
		post_send(side, 0, CHUNK, CTX(sent));
	}
	kill_peer(victim);
	post_send(side, 0, CHUNK, CTX(sent));
	expect_one_shutdown(side);
	expect_outcomes(side->txcq, sent - WINDOW, WINDOW);
	CHECK_EQ(next_cq_error(side->txcq).op_context, CTX(sent));
	for (int i = 0; i < WINDOW; i++)
		expect_cq_error(side->rxcq, CTX(i), FI_ECANCELED);
	expect_no_completion(side->txcq);
}

TEST(peer_server_killed_in_mid_transfer, .tags = RXE, .needs = DEV_RNR_RETRY)
{
	survive_death_in_mid_transfer(false);
}

TEST(peer_client_killed_in_mid_transfer, .tags = RXE, .needs = DEV_RNR_RETRY)
{
	survive_death_in_mid_transfer(true);
}

/* The endpoint learns that it will carry nothing, and gets its receive back. */
static void expect_failed_handshake(struct side *side)
{
	struct fid *fid;
	int notice;

	EVENTUALLY((notice = poll_notice(side->eq, &fid)));
	/* On iWARP, the reply alone establishes the connection. */
	if (notice == FI_CONNECTED && on_iwarp() && side->pep)
		EVENTUALLY((notice = poll_notice(side->eq, &fid)));
	CHECK(notice < 0 || notice == FI_SHUTDOWN);
	CHECK_EQ(fid, &side->ep->fid);
	expect_cq_error(side->rxcq, CTX(1), FI_ECANCELED);
	expect_no_event(side->eq);
}

static void listen_and_never_answer(struct peer parent)
{
	struct side *side = open_server(DEFAULTS);
	struct name name = name_of(&side->pep->fid);

	tell(parent, &name, sizeof(name));
	expect_event(side->eq, FI_CONNREQ, &side->pep->fid);
	tell(parent, "!", 1);
	pause();
}

TEST(peer_killed_before_it_accepts, .tags = RXE)
{
	struct peer victim = spawn(listen_and_never_answer);
	struct name name;
	struct event event;
	char token;

	hear(victim, &name, sizeof(name));
	struct side *side = open_client(name, DEFAULTS);

	start_connect(side, NULL);
	post_recv(side, 0, 8, CTX(1));
	EVENTUALLY((CHECK(!poll_event(side->eq, &event)), recv(victim.fd, &token, 1, MSG_DONTWAIT) == 1));
	kill_peer(victim);
	expect_failed_handshake(side);
}

static void connect_and_wait(struct peer parent)
{
	msg_with(parent, false, DEFAULTS);
	FAIL("connected although stopped");
}

static void survive_death_of_a_caller(bool accept_first)
{
	struct peer victim = spawn(connect_and_wait);
	struct side *side = open_server(DEFAULTS);
	struct name name = name_of(&side->pep->fid);

	tell(victim, &name, sizeof(name));
	enabled_ep(side, expect_event(side->eq, FI_CONNREQ, &side->pep->fid).info, NULL);
	post_recv(side, 0, 8, CTX(1));
	OK(kill(victim.pid, SIGSTOP));
	sleep_ms(50);
	if (accept_first)
		OK(fi_accept(side->ep, NULL, 0));
	kill_peer(victim);
	if (accept_first || !fi_accept(side->ep, NULL, 0)) {
		expect_failed_handshake(side);
	} else {
		CLOSE(side->ep);
		expect_cq_error(side->rxcq, CTX(1), FI_ECANCELED);
	}
	connect_sides(open_client(name, DEFAULTS), side, NULL);
}

TEST(peer_killed_after_its_request, .tags = RXE)
{
	survive_death_of_a_caller(false);
}

TEST(peer_killed_after_it_is_accepted, .tags = RXE)
{
	survive_death_of_a_caller(true);
}

#define LOSSY_CHUNKS 400

static void send_chunks(struct side *side)
{
	for (int i = 0; i < LOSSY_CHUNKS + WINDOW; i++) {
		if (i >= WINDOW)
			expect_completion(side->txcq, CTX(i - WINDOW));
		if (i < LOSSY_CHUNKS) {
			fill(side->buf + i % WINDOW * CHUNK, CHUNK, i);
			post_send(side, i % WINDOW * CHUNK, CHUNK, CTX(i));
		}
	}
}

static void receive_chunks(struct side *side)
{
	for (int i = 0; i < LOSSY_CHUNKS + WINDOW; i++) {
		if (i >= WINDOW) {
			CHECK_EQ(expect_completion(side->rxcq, CTX(i - WINDOW)).len, CHUNK);
			CHECK_FILLED(side->buf + i % WINDOW * CHUNK, CHUNK, i - WINDOW);
		}
		if (i < LOSSY_CHUNKS)
			post_recv(side, i % WINDOW * CHUNK, CHUNK, CTX(i));
	}
}

static void write_and_read_back(struct side *side, struct fi_rma_iov target)
{
	fill(side->buf, target.len, 5);
	OK(fi_write(side->ep, side->buf, target.len, side->desc, 0, target.addr, target.key, CTX(0)));
	OK(fi_read(side->ep, side->buf + target.len, target.len, side->desc, 0, target.addr, target.key, CTX(1)));
	expect_completion(side->txcq, CTX(0));
	expect_completion(side->txcq, CTX(1));
	CHECK_FILLED(side->buf + target.len, target.len, 5);
}

TEST(peer_behind_one_percent_loss_gets_every_byte, .tags = PAIR, .timeout = 180, .needs = DEV_RNR_RETRY)
{
	struct side *side = msg_with(other_guest, role == SERVER, STREAMING);
	struct fi_rma_iov target = { (uintptr_t)side->buf, WINDOW * CHUNK, fi_mr_key(side->mr) };

	shell("tc qdisc replace dev $RUSTVERBS_TEST_NETDEV root netem loss 1%%");
	if (role == SERVER) {
		receive_chunks(side);
		tell(other_guest, &target, sizeof(target));
	} else {
		send_chunks(side);
		hear(other_guest, &target, sizeof(target));
		write_and_read_back(side, target);
		CHECK_GE(shell("tc -s qdisc show dev $RUSTVERBS_TEST_NETDEV | sed -n 's/.*dropped //p'"), 1);
	}
	meet(other_guest);
	shell("tc qdisc del dev $RUSTVERBS_TEST_NETDEV root");
}
