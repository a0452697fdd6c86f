/* rxm's flow control, and what else rxm asks of its connections: nothing accepted is lost. */
#include "layered/stack.h"

/* More than rxm posts receives for on one connection. */
#define MANY 400

/* Declares a case for two sides of ours, and one for each way round with a stock peer. */
#define TEST_STACKS(id)                                                     \
	static void id(struct pair p);                                      \
	TEST(id) { id(layered_pair("ofi_rxm", false)); }                    \
	TEST(id##_to_stock, .tags = HEAVY, .env = { BESIDE_STOCK })         \
	{                                                                   \
		id(stacked_pair(OUR_RXM, STOCK_RXM));                       \
	}                                                                   \
	TEST(id##_from_stock, .tags = HEAVY, .env = { BESIDE_STOCK })       \
	{                                                                   \
		id(stacked_pair(STOCK_RXM, OUR_RXM));                       \
	}                                                                   \
	static void id(struct pair p)

/* Stock 2.1 declines flow control when it dials, so there the other side does. */
static void connect_with_credits(struct pair p)
{
	if (fi_version() == FI_VERSION(2, 1) && !strcmp(p.a->info->fabric_attr->prov_name, STOCK_RXM))
		move_tagged(p.b, p.a, 1);
	move_tagged(p.a, p.b, 1);
}

static ssize_t inject_number(struct side *side, uint64_t number)
{
	return number % 2 ? fi_inject(side->ep, &number, 8, side->peer) :
			    fi_injectdata(side->ep, &number, 8, number, side->peer);
}

/* Injects, with the peer left alone, until the endpoint has refused for a while. */
static int inject_until_refused(struct side *side)
{
	int accepted = 0;

	for (int64_t until = now_ms() + 100; accepted < MANY && now_ms() < until;) {
		ssize_t result = inject_number(side, accepted);

		if (result == -FI_EAGAIN) {
			fi_cq_read(side->txcq, NULL, 0);
			sleep_ms(5);
			continue;
		}
		OK(result);
		accepted++;
		until = now_ms() + 100;
	}
	CHECK_GE(accepted, 1);
	return accepted;
}

static void expect_number(struct side *side, struct side *other, int number)
{
	post_recv(side, 0, 8, CTX(number));
	finish_turning(side, other, CTX(number));
	CHECK_EQ(*(uint64_t *)side->buf, number);
}

/* A rank that sends its results and ends. */
TEST_STACKS(rxm_injects_accepted_before_a_close_all_arrive)
{
	connect_with_credits(p);
	int accepted = inject_until_refused(p.a);

	note("%d accepted", accepted);
	CLOSE(p.a->ep);
	for (int i = 0; i < accepted; i++)
		expect_number(p.b, p.b, i);
}

/* Each side spends its credits before the other reads, so credits must pass full queues. */
TEST_STACKS(rxm_slow_receivers_get_everything)
{
	struct side *sides[] = { p.a, p.b };
	int sent[2];

	connect_with_credits(p);
	sent[0] = inject_until_refused(p.a);
	sent[1] = inject_until_refused(p.b);
	for (int i = 0; i < 2; i++)
		while (sent[i] < MANY) {
			POST((turn_both(p.a, p.b), inject_number(sides[i], sent[i])));
			sent[i]++;
		}
	for (int i = 0; i < 2 * MANY; i++)
		expect_number(sides[i % 2], sides[!(i % 2)], i / 2);
}

/* Segments, rendezvous and their answers each take a credit. */
TEST(rxm_few_credits_carry_every_protocol, .env = { "FI_OFI_RXM_MSG_RX_SIZE=8" })
{
	static const size_t sizes[] = { 8, 4096, 130000, LARGEST };
	struct pair p = layered_pair("ofi_rxm", false);

	for (size_t i = 0; i < 5 * COUNT(sizes); i++) {
		move_tagged(p.a, p.b, sizes[i % COUNT(sizes)]);
		if (i % 3 == 0)
			move_tagged(p.b, p.a, sizes[i % COUNT(sizes)]);
	}
}

TEST(rxm_batch_may_end_on_another_peer)
{
	struct pair p = layered_pair("ofi_rxm", false);
	struct side *third = open_stack(NULL, p.a->info->fabric_attr->prov_name);
	fi_addr_t first = p.a->peer;

	move_tagged(p.a, p.b, 1);
	move_tagged(introduce(p.a, third).a, third, 1);
	fi_addr_t second = p.a->peer;

	for (int injected = 0; injected < 2; injected++) {
		struct rma write = { FI_WRITE, .len = 8, CTX(1), FI_COMPLETION | FI_MORE };

		fill(p.a->buf, 8, 50 + injected);
		p.a->peer = first;
		OK(rma_with(p.a, p.b, write));
		p.a->peer = second;
		write.flags = FI_COMPLETION;
		OK(injected ? inject_number(p.a, 1) : rma_with(p.a, third, write));
		/* The sender makes no further call until the data is there. */
		EVENTUALLY(!memcmp(p.b->buf, p.a->buf, 8));
		for (int i = injected; i < 2; i++)
			finish_turning(p.a, third, CTX(1));
	}
}

/* MPICH and Mercury set the flag, and rxm hands it down. */
TEST(rxm_write_with_delivery_complete_is_there_or_fails)
{
	struct pair p = layered_pair("ofi_rxm", false);
	struct rma write = { FI_WRITE, .len = LARGEST, CTX(1), FI_COMPLETION | FI_DELIVERY_COMPLETE };

	move_tagged(p.a, p.b, 1);
	fill(p.a->buf, LARGEST, 7);
	OK(rma_with(p.a, p.b, write));
	expect_completion(p.a->txcq, CTX(1));
	CHECK_FILLED(p.b->buf, LARGEST, 7);
	write.len = 8, write.wrong_key = true;
	OK(rma_with(p.a, p.b, write));
	CHECK_EQ(next_cq_error(p.a->txcq).op_context, CTX(1));
}
