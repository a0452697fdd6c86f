/* FI_DELIVERY_COMPLETE and FI_TRANSMIT_COMPLETE: success means that the peer has the data. */
#include "traffic.h"

enum how { ON_THE_CALL, IN_THE_HINTS, BY_CONTROL, BY_ALIAS, HOWS };
#define ROWS (2 * HOWS)

/* The flags that a call must still give, or 0 where the endpoint's default has them. */
static uint64_t call_flags;

static struct pair assured_pair(int row, struct opts opts)
{
	uint64_t level = row % 2 ? FI_TRANSMIT_COMPLETE : FI_DELIVERY_COMPLETE;
	enum how how = row / 2;
	struct fid_ep *alias = NULL;

	note("%s, way %d", fi_tostr(&level, FI_TYPE_OP_FLAGS), how);
	close_all();
	opts.caps = FI_RMA;
	opts.tx_flags = how == IN_THE_HINTS ? level : 0;
	struct pair p = msg_pair_of(&opts, OPTS(.caps = FI_RMA));

	call_flags = how == ON_THE_CALL ? level : 0;
	if (how == IN_THE_HINTS)
		CHECK_FLAGS(p.a->info->tx_attr->op_flags, level);
	if (how == BY_CONTROL)
		OK(fi_control(&p.a->ep->fid, FI_SETOPSFLAG, &(uint64_t){ FI_TRANSMIT | level }));
	if (how == BY_ALIAS) {
		OK(fi_ep_alias(p.a->ep, &alias, FI_TRANSMIT | level));
		OWN(alias);
		p.a->ep = alias;
	}
	return p;
}

static ssize_t assured_send(struct pair p, size_t len, void *context)
{
	return call_flags ? send_with(p.a, 0, len, context, call_flags) :
			    fi_send(p.a->ep, p.a->buf, len, p.a->desc, 0, context);
}

static ssize_t assured_write(struct pair p, size_t len, void *context, bool wrong)
{
	if (call_flags)
		return rma_with(p.a, p.b, (struct rma){ FI_WRITE, 0, len, context, call_flags, .wrong_key = wrong });
	return fi_write(p.a->ep, p.a->buf, len, p.a->desc, 0, remote(p.b, 0),
			wrong ? wrong_key(p.b) : fi_mr_key(p.b->mr), context);
}

static struct fid_cntr *counter;

static void count_transmits(struct side *side, struct fid_ep *ep)
{
	counter = open_cntr(side, FI_WAIT_NONE);
	OK(fi_ep_bind(ep, &counter->fid, FI_SEND | FI_WRITE | FI_READ));
}

TEST(delivery_is_reported_once_when_the_data_is_there)
{
	for (int row = 0; row < ROWS; row++) {
		struct pair p = assured_pair(row, (struct opts){ .before_enable = count_transmits });

		for (int i = 0; i < 4; i++) {
			size_t len = i / 2 ? BUF_SIZE : 8;

			fill(p.a->buf, len, i);
			post_recv(p.b, 0, len, NULL);
			hold_on_sim(true);
			OK(i % 2 ? assured_write(p, len, CTX(i), false) : assured_send(p, len, CTX(i)));
			if (on_sim()) {
				CHECK_EQ(fi_cntr_read(counter), i);
				CHECK_EQ(fi_cq_read(p.a->txcq, NULL, 0), -FI_EAGAIN);
				simnic()->hold_delivery(false);
			}
			CHECK_EQ(expect_completion(p.a->txcq, CTX(i)).flags, i % 2 ? FI_RMA | FI_WRITE : FI_MSG | FI_SEND);
			/* Only the stronger level says that the data is in memory. */
			if (row % 2 == 0)
				CHECK_FILLED(p.b->buf, len, i);
			if (i % 2) {
				/* Takes the receive that the write left. */
				OK(assured_send(p, 0, CTX(9)));
				expect_completion(p.a->txcq, CTX(9));
				OK(fi_cntr_add(counter, -1));
			}
			expect_completion(p.b->rxcq, NULL);
		}
		CHECK_EQ(fi_cntr_read(counter), 4);
		CHECK_EQ(fi_cq_read(p.a->txcq, NULL, 0), -FI_EAGAIN);
	}
}

TEST(delivery_of_a_refused_write_fails)
{
	for (int row = 0; row < ROWS; row++) {
		struct pair p = assured_pair(row, (struct opts){ 0 });

		OK(assured_write(p, 8, CTX(1), true));
		struct fi_cq_err_entry error = next_cq_error(p.a->txcq);

		CHECK_EQ(error.op_context, CTX(1));
		CHECK_EQ(error.flags, FI_RMA | FI_WRITE);
		OK(fi_shutdown(p.a->ep, 0));
		CHECK_EQ(fi_cq_read(p.a->txcq, NULL, 0), -FI_EAGAIN);
	}
}

/* The send waits where the device retries. Elsewhere it ends the connection. */
TEST(delivery_of_a_send_that_finds_no_receive_fails)
{
	for (int row = 0; row < ROWS; row++) {
		struct pair p = assured_pair(row, (struct opts){ 0 });
		struct fid *fid;

		OK(assured_send(p, 8, CTX(1)));
		sleep_ms(on_sim() ? 0 : 30);
		CHECK_LE(fi_cq_read(p.a->txcq, NULL, 0), -1);
		CLOSE(p.b->ep);
		EVENTUALLY(poll_notice(p.a->eq, &fid));
		CHECK_EQ(next_cq_error(p.a->txcq).op_context, CTX(1));
		CHECK_EQ(fi_cq_read(p.a->txcq, NULL, 0), -FI_EAGAIN);
	}
}

/* The provider adds a request of its own to learn of the delivery, which must fit any queue. */
TEST(delivery_streams_through_the_smallest_queues)
{
	for (int row = 0; row < ROWS; row++) {
		struct pair p = assured_pair(row, (struct opts){ .tx_size = 1 + row % 3 * 3 });

		for (int i = 0; i < 20; i++)
			POST(assured_write(p, 8, CTX(i), false));
		for (int i = 0; i < 20; i++)
			expect_completion(p.a->txcq, CTX(i));
	}
}
