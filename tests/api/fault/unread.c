/* Entries that are read after their endpoint has closed are what they would have been before. */
#include "traffic.h"

/* Leaves two receives from each of a known and an unknown sender unread, and names the first. */
static fi_addr_t receive_from_two(struct pair p)
{
	struct side *stranger = p.b->pep ? NULL : open_dgram(DEFAULTS);

	if (stranger)
		stranger->peer = insert(stranger, name_of(&p.b->ep->fid));
	for (int i = 0; i < 4; i++) {
		struct side *sender = stranger && i % 2 ? stranger : p.a;

		post_recv(p.b, 0, 8, CTX(i));
		send_byte(sender, sender->ep, sender->peer, i);
	}
	sleep_ms(on_sim() ? 0 : 50);
	return stranger ? p.b->peer : insert(p.b, peer_name(p.b->ep));
}

TEST_BOTH(unread_receives_still_name_their_senders)
{
	enum then { NOTHING, POLLED_BEFORE, SUCCESSOR, AV_CLOSED, THENS };

	for (int row = 0; row < 2 * THENS; row++) {
		struct pair p = open_pair(OPTS(.caps = FI_SOURCE, .av = true, .srx = shared_if(row % 2)));
		fi_addr_t source = receive_from_two(p);
		enum then then = row / 2;

		note("row %d", row);
		if (then == POLLED_BEFORE)
			fi_cq_read(p.b->rxcq, NULL, 0);
		CLOSE(p.b->ep);
		if (then == AV_CLOSED)
			CLOSE(p.b->av);
		if (then == SUCCESSOR) {
			p.b->av = open_av(p.b, (struct fi_av_attr){ 0 });
			enabled_ep(p.b, p.b->info, NULL);
		}
		for (int i = 0; i < 4; i++)
			CHECK_EQ(expect_source(p.b->rxcq, CTX(i)), i % 2 && !p.b->pep ? FI_ADDR_NOTAVAIL : source);
	}
}

TEST(unread_datagram_of_a_stranger_is_still_an_error)
{
	for (int shared = 0; shared < 2; shared++) {
		struct pair p = dgram_pair(OPTS(.caps = FI_SOURCE | FI_SOURCE_ERR, .srx = shared));
		fi_addr_t source = receive_from_two(p), learned;

		CLOSE(p.b->ep);
		CHECK_EQ(expect_source(p.b->rxcq, CTX(0)), source);
		struct fi_cq_err_entry error = expect_cq_error(p.b->rxcq, CTX(1), FI_EADDRNOTAVAIL);

		CHECK_EQ(error.len, 1);
		CHECK_EQ(error.err_data_size, sizeof(struct ud_addr));
		CHECK_EQ(fi_av_insert(p.b->av, error.err_data, 1, &learned, 0, NULL), 1);
		CHECK_NE(learned, source);
		CHECK_EQ(expect_source(p.b->rxcq, CTX(2)), source);
	}
}

/* An inject fails under its endpoint's context, which the program frees with the endpoint. */
TEST(unread_failure_of_an_inject_has_no_context_after_the_close, .needs = DEV_ACKNOWLEDGEMENTS)
{
	for (int polled = 0; polled < 2; polled++) {
		struct pair p = msg_pair(OPTS(.caps = FI_RMA));
		uint64_t addr = remote(p.b, 0), key = fi_mr_key(p.b->mr);

		p.a->ep->fid.context = CTX(77);
		hold_on_sim(true);
		OK(rma_with(p.a, p.b, (struct rma){ FI_READ, .len = 8, CTX(77), FI_MORE, .wrong_key = true }));
		/* These two are refused if the read has failed already. */
		bool written = !fi_inject_write(p.a->ep, "lost", 4, 0, addr, key);
		bool sent = !fi_inject(p.a->ep, "lost", 4, 0);

		CHECK(!on_sim() || (written && sent));
		hold_on_sim(false);
		if (polled)
			await_cq_error(p.a->txcq);
		CLOSE(p.a->ep);
		/* An operation's own context stays, even if it is the same. */
		CHECK_EQ(next_cq_error(p.a->txcq).op_context, CTX(77));
		if (written)
			CHECK_EQ(expect_cq_error(p.a->txcq, NULL, FI_ECANCELED).flags, FI_RMA | FI_WRITE);
		if (sent)
			CHECK_EQ(expect_cq_error(p.a->txcq, NULL, FI_ECANCELED).flags, FI_MSG | FI_SEND);
		expect_no_completion(p.a->txcq);
	}
}
