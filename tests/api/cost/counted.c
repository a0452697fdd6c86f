/* What the data path costs, in counts: allocations, device completions and doorbells. */
#include "heap.h"
#include "traffic.h"

#define WINDOW 32

static void drain(struct fid_cq *cq, int count)
{
	struct fi_cq_data_entry entries[WINDOW];
	fi_addr_t sources[WINDOW];
	ssize_t read;

	for (; count; count -= read) {
		EVENTUALLY((read = fi_cq_readfrom(cq, entries, count, sources)) != -FI_EAGAIN);
		CHECK_GE(read, 1);
	}
}

enum style { SENDS, INJECTS, CHAINED, WRITES, READS };

static bool warming;

static void window(struct pair p, enum style style)
{
	for (int i = 0; i < WINDOW && style < WRITES; i++)
		post_recv(p.b, 64 * i, 64, CTX(i));
	for (int i = 0; i < WINDOW; i++) {
		if (style == INJECTS)
			POST(fi_inject(p.a->ep, "payload", 8, p.a->peer));
		else if (style < WRITES)
			OK(send_with(p.a, 0, 8, CTX(i), style == CHAINED && i < WINDOW - 1 ? FI_MORE : 0));
		else
			OK(rma_with(p.a, p.b, (struct rma){ style == READS ? FI_READ : FI_WRITE, .len = 8 }));
	}
	/* Takes the CQs' software queues to the most that timing could ever put in them. */
	if (warming) {
		sleep_ms(on_sim() ? 0 : 30);
		fi_cq_read(p.a->txcq, NULL, 0);
		fi_cq_read(p.b->rxcq, NULL, 0);
	}
	drain(p.a->txcq, style == INJECTS ? 0 : WINDOW);
	drain(p.b->rxcq, style < WRITES ? WINDOW : 0);
}

static void bind_counter(struct side *side, struct fid_ep *ep)
{
	OK(fi_ep_bind(ep, &open_cntr(side, FI_WAIT_UNSPEC)->fid, FI_SEND | FI_RECV));
}

static int64_t allocations(void)
{
	return heap().allocations - (on_sim() ? simnic()->allocations() : 0);
}

TEST(cost_steady_state_allocates_nothing, .tags = HEAVY)
{
	const struct opts *setups[] = {
		OPTS(.threading = FI_THREAD_DOMAIN),
		OPTS(.threading = FI_THREAD_SAFE, .wait = FI_WAIT_FD),
		OPTS(.caps = FI_SOURCE, .av = true, .srx = shared_if(true)),
		OPTS(.before_enable = bind_counter),
	};

	for (size_t i = 0; i < COUNT(setups) * EP_TYPES; i++) {
		struct opts opts = *setups[i / 2];
		bool connected = type_of_row(i) == FI_EP_MSG;
		int64_t at_start = allocations(), warm = 0;

		opts.caps |= connected ? FI_RMA : 0;
		opts.tx_size = opts.rx_size = 2 * WINDOW;
		struct pair p = pair_of(type_of_row(i), &opts);

		CHECK_GE(allocations(), at_start + 1);
		for (int round = 0; round < (on_sim() ? 200 : 6); round++) {
			warming = !round;
			if (round == 2)
				warm = allocations();
			for (enum style style = 0; style <= (connected ? READS : CHAINED); style++)
				window(p, style);
		}
		CHECK_EQ(allocations(), warm);
	}
}

/* Not on the drivers that flush delivered sends, where every send is signalled. */
TEST_BOTH(cost_injects_are_rarely_signalled, .profile = "mlx5")
{
	struct pair p = open_pair(DEFAULTS);
	uint64_t before = simnic()->send_completions();

	for (int round = 0; round < 100; round++)
		window(p, INJECTS);
	CHECK_LE(simnic()->send_completions() - before, 100 * WINDOW / 16);
}

TEST_BOTH(cost_a_window_rings_one_doorbell, .tags = SIM)
{
	/* No multiple of the window, so that chains straddle the end of the ring. */
	struct pair p = open_pair(OPTS(.tx_size = 50));
	uint64_t before = simnic()->calls(SIMNIC_ibv_post_send);

	for (int round = 0; round < 20; round++)
		window(p, CHAINED);
	CHECK_EQ(simnic()->calls(SIMNIC_ibv_post_send) - before, 20);
}

enum trigger {
	NEXT_SEND, NEXT_INJECT, REFUSED_SEND, REFUSED_RECV, CQ_READ, CQ_READ_NOTHING, CQ_READFROM, CQ_READERR,
	CQ_SREAD, CQ_TRYWAIT, CNTR_READ, CNTR_READERR, CNTR_WAIT, CNTR_TRYWAIT, CLOSING, SHUTDOWN, TRIGGERS
};

static struct fid_cntr *sends;

static void count_sends(struct side *side, struct fid_ep *ep)
{
	if (!sends)
		OK(fi_ep_bind(ep, &(sends = open_cntr(side, FI_WAIT_FD))->fid, FI_SEND));
}

static void pull(struct side *side, enum trigger trigger)
{
	struct fi_cq_err_entry entry = { 0 };
	struct fid_cq *cq = side->txcq;
	fi_addr_t source;

	switch (trigger) {
	case NEXT_SEND: post_send(side, 0, 8, CTX(9)); break;
	case NEXT_INJECT: OK(fi_inject(side->ep, "next", 4, side->peer)); break;
	case REFUSED_SEND: CHECK_EQ(send_with(side, 0, BUF_SIZE, NULL, FI_MORE | FI_INJECT), -FI_EMSGSIZE); break;
	case REFUSED_RECV: CHECK_LE(fi_recvmsg(side->ep, NULL, 0), -1); break;
	case CQ_READ: fi_cq_read(cq, &entry, 1); break;
	case CQ_READ_NOTHING: fi_cq_read(cq, NULL, 0); break;
	case CQ_READFROM: fi_cq_readfrom(cq, &entry, 1, &source); break;
	case CQ_READERR: fi_cq_readerr(cq, &entry, 0); break;
	case CQ_SREAD: fi_cq_sread(cq, &entry, 1, NULL, 0); break;
	case CQ_TRYWAIT: fi_trywait(side->fabric, (struct fid *[]){ &cq->fid }, 1); break;
	case CNTR_READ: fi_cntr_read(sends); break;
	case CNTR_READERR: fi_cntr_readerr(sends); break;
	case CNTR_WAIT: fi_cntr_wait(sends, 1, 0); break;
	case CNTR_TRYWAIT: fi_trywait(side->fabric, (struct fid *[]){ &sends->fid }, 1); break;
	case CLOSING: CLOSE(side->ep); break;
	default: OK(fi_shutdown(side->ep, 0));
	}
}

TEST(cost_a_held_chain_goes_out_on_every_trigger)
{
	for (int row = 0; row < (device_has(DEV_DATAGRAMS) ? 2 * TRIGGERS - 1 : TRIGGERS); row++) {
		enum trigger trigger = row % TRIGGERS;
		bool counted = trigger >= CNTR_READ && trigger <= CNTR_TRYWAIT;

		note("trigger %d", trigger);
		sends = NULL;
		struct pair p = pair_of(type_of_row(row / TRIGGERS),
					OPTS(.wait = FI_WAIT_FD, .tx_size = 16, .rx_size = 16, .cq_size = 16,
					     .before_enable = counted ? count_sends : NULL));

		for (int i = 0; i < 4; i++)
			post_recv(p.b, 64 * i, 64, CTX(i));
		/* Injected data must have been copied although the request has not left. */
		for (int i = 0; i < 3; i++) {
			fill(p.a->buf, 40, i);
			OK(send_with(p.a, 0, 40, CTX(i), FI_MORE | FI_INJECT));
		}
		memset(p.a->buf, 0, 40);
		pull(p.a, trigger);
		for (int i = 0; i < 3; i++) {
			expect_completion(p.b->rxcq, CTX(i));
			CHECK_FILLED(p.b->buf + 64 * i, 40, i);
		}
		close_all();
	}
}

TEST_BOTH(cost_a_chain_longer_than_the_queue_makes_progress)
{
	struct pair p = open_pair(OPTS(.tx_size = 8, .tx_bind = FI_SELECTIVE_COMPLETION));

	for (int i = 0; i < 100; i++) {
		post_recv(p.b, 0, 64, CTX(i));
		POST(send_with(p.a, 0, 8, NULL, i < 99 ? FI_MORE : 0));
	}
	expect_outcomes(p.b->rxcq, 0, 100);
}
