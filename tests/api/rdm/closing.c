/* fi_close ends, whatever the peers do or leave undone. */
#include "rdm/rdm.h"

static void *close_side(void *side)
{
	close_rdm(side);
	return NULL;
}

static pthread_t start_closing(struct side *side)
{
	pause_side(side);
	return start_thread(close_side, side);
}

static bool has_closed(pthread_t closer)
{
	return !pthread_tryjoin_np(closer, NULL);
}

RDM_TEST(close_leaves_an_injected_atomic_with_a_target_that_computes)
{
	struct pair p = connected_pair(OPTS(.caps = FI_ATOMIC));
	uint64_t *word = zeroed(8), amount = 5;
	struct window at = window_on(p.b, word, 8, REMOTE_ACCESS);

	pause_side(p.b);
	OK(fi_inject_atomic(p.a->ep, &amount, 1, p.a->peer, at.addr, at.key, FI_UINT64, FI_SUM));
	pthread_t closer = start_closing(p.a);

	EVENTUALLY(has_closed(closer));
	CHECK(!LOG_LINES("closing"));
	resume_side(p.b);
	TURN_UNTIL(*word == 5);
}

/* The inject is only announced, since the receiver holds too much, and no receive ever takes it. */
RDM_TEST(close_gives_up_aloud_on_a_peer_that_takes_nothing, .tags = SIM | HEAVY, .timeout = 60)
{
	struct pair p = connected_pair(DEFAULTS);
	uint8_t *bulk = blank(128 * KIB);

	for (int i = 0; i < 512; i++)
		succeeded(p.a, SEND(p.a, bulk, 128 * KIB));
	/* This one finds the bound passed. */
	succeeded(p.a, SEND(p.a, bulk, 8));
	turn_for(50);
	OK(fi_tinject(p.a->ep, bulk, 8, p.a->peer, 0));
	pthread_t closer = start_closing(p.a);

	for (int i = 0; i < 8; i++, turn())
		sleep_ms(1000);
	EVENTUALLY(has_closed(closer));
	CHECK_LOG("rustverbs: warning", "closing", "not taken");
}

/* Every one of these messages earns an answer, which a closing endpoint delivers too. */
RDM_TEST(close_ends_while_a_peer_keeps_sending, .tags = SIM)
{
	struct pair p = connected_pair(OPTS(.tx_flags = FI_DELIVERY_COMPLETE));

	simnic()->hold_delivery(true);
	OK(fi_tinject(p.b->ep, NULL, 0, p.b->peer, 0));
	pthread_t closer = start_closing(p.b);

	for (int round = 0; !has_closed(closer); round++) {
		CHECK_LE(round, 500);
		fi_tsend(p.a->ep, NULL, 0, NULL, p.a->peer, 0, NULL);
		simnic()->hold_delivery(false);
		simnic()->hold_delivery(true);
		turn();
		sleep_ms(5);
	}
	simnic()->hold_delivery(false);
	close_rdm(p.a);
	turn();
	forget_outcomes(p.a);
}

/* The first operation's proof is outstanding when the second is posted, and the sender then computes. */
RDM_TEST(what_a_peer_took_before_it_closed_succeeds)
{
	for (int writes = 0; writes < 2; writes++) {
		struct pair p = connected_pair(DEFAULTS);
		uint8_t *there = blank(SMALL), *out[3];
		struct window at = window_on(p.b, there, SMALL, FI_REMOTE_WRITE);

		pause_side(p.a);
		for (int i = 0; i < 3; i++) {
			out[i] = filled(SMALL, i);
			if (writes)
				post_rma(p.a, FI_WRITE, out[i], SMALL, at, FI_DELIVERY_COMPLETE);
			else
				SEND(p.a, out[i], SMALL, .flags = FI_TRANSMIT_COMPLETE);
		}
		if (writes)
			TURN_UNTIL(!memcmp(there, out[2], SMALL));
		for (int i = 0; i < 3 && !writes; i++)
			received(p.b, RECV(p.b, blank(SMALL), SMALL), SMALL, i);
		/* Its device has time to answer. */
		sleep_ms(100);
		close_rdm(p.b);
		sleep_ms(100);
		resume_side(p.a);
		for (int i = 0; i < 3; i++)
			succeeded(p.a, out[i]);
	}
}

/* A host that vanishes says nothing, and a server that gives a client up only removes its address. */
RDM_TEST(connection_to_a_vanished_host_goes_with_its_address, .tags = SIM | HEAVY, .needs = DEV_IB_TRANSPORT)
{
	struct pair p = connected_pair(DEFAULTS);

	simnic()->set_port(1, false);
	OK(fi_av_remove(p.a->av, &p.a->peer, 1, 0));
	TURN_UNTIL(simnic()->live(SIMNIC_QP) < 2);
}
