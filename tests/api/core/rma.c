/* The fi_rma calls. */
#include "core/common.h"

#define RMA OPTS(.caps = FI_RMA)

enum form { PLAIN, VECTOR, MESSAGE, FORMS };

/* Moves len bytes between the start of a's buffer and offset 100 of b's. */
static ssize_t post_rma(struct pair p, bool write, enum form form, size_t len, uint64_t flags)
{
	struct side *a = p.a;
	size_t count = a->info->tx_attr->iov_limit > 1 ? 2 : 1, first = len / count;
	struct iovec iov[] = { { a->buf, first }, { a->buf + first, len - first } };
	void *desc[] = { a->desc, a->desc };
	struct fi_rma_iov far = { remote(p.b, 100), len, fi_mr_key(p.b->mr) };
	struct fi_msg_rma msg = { iov, desc, count, 0, &far, 1, CTX(len), 77 };

	if (form == MESSAGE)
		return (write ? fi_writemsg : fi_readmsg)(a->ep, &msg, flags);
	if (form == VECTOR)
		return (write ? fi_writev : fi_readv)(a->ep, iov, desc, count, 0, far.addr, far.key,
						      CTX(len));
	return write ? fi_write(a->ep, a->buf, len, a->desc, 0, far.addr, far.key, CTX(len)) :
		       fi_read(a->ep, a->buf, len, a->desc, 0, far.addr, far.key, CTX(len));
}

static void move_and_check(struct pair p, bool write, enum form form, size_t len)
{
	uint8_t *from = write ? p.a->buf : p.b->buf + 100, *to = write ? p.b->buf + 100 : p.a->buf;

	note("write %d, form %d, %zu bytes", write, form, len);
	memset(to, 0, len + 1);
	memset(from, 0xff, len + 1);
	fill(from, len, form);
	OK(post_rma(p, write, form, len, 0));
	CHECK_EQ(expect_completion(p.a->txcq, CTX(len)).flags, FI_RMA | (write ? FI_WRITE : FI_READ));
	/* The write's completion says only that TCP has it, and a read comes after it. */
	if (write && !device_has(DEV_ACKNOWLEDGEMENTS)) {
		OK(post_rma(p, false, PLAIN, 0, 0));
		expect_completion(p.a->txcq, CTX(0));
	}
	CHECK_FILLED(to, len, form);
	CHECK_EQ(to[len], 0);
}

TEST(rma_reads_and_writes_in_every_form, .tags = BASIC)
{
	static const size_t sizes[] = { 2, 64, 1025, 60000 };
	struct pair p = msg_pair(RMA);

	for (enum form form = PLAIN; form < FORMS; form++) {
		for (size_t i = 0; i < COUNT(sizes); i++) {
			move_and_check(p, true, form, sizes[i]);
			move_and_check(p, false, form, sizes[i]);
		}
	}
	expect_no_completion(p.b->rxcq);
	expect_no_completion(p.b->txcq);
}

TEST(rma_works_from_the_accepting_side, .tags = BASIC)
{
	struct pair p = msg_pair(RMA);

	move_and_check((struct pair){ p.b, p.a }, true, PLAIN, 1000);
	move_and_check((struct pair){ p.b, p.a }, false, PLAIN, 1000);
}

TEST(rma_of_no_bytes_completes)
{
	struct pair p = msg_pair(RMA);

	for (enum form form = PLAIN; form < FORMS; form++) {
		move_and_check(p, true, form, 0);
		move_and_check(p, false, form, 0);
	}
}

TEST(rma_inject_write_copies_and_stays_silent)
{
	struct pair p = msg_pair(RMA);
	size_t most = p.a->info->tx_attr->inject_size;
	uint8_t *plain = zeroed(most + 1);

	fill(plain, most, 1);
	OK(fi_inject_write(p.a->ep, plain, most, 0, remote(p.b, 5000), fi_mr_key(p.b->mr)));
	memset(plain, 0, most);
	CHECK_EQ(fi_inject_write(p.a->ep, plain, most + 1, 0, remote(p.b, 0), fi_mr_key(p.b->mr)),
		 -FI_EMSGSIZE);
	/* A send is ordered after the write. */
	transfer(p.a, p.b, 8);
	CHECK_FILLED(p.b->buf + 5000, most, 1);
}

TEST(rma_write_with_data_consumes_a_receive, .needs = DEV_IMMEDIATE_DATA)
{
	struct pair p = msg_pair(RMA);
	uint64_t at = remote(p.b, 100), key = fi_mr_key(p.b->mr);

	CHECK_FLAGS(p.b->info->mode, FI_RX_CQ_DATA);
	for (int i = 0; i < 3; i++) {
		post_recv(p.b, 0, 4, CTX(i));
		fill(p.a->buf, 16, i);
		OK(i == 0 ? fi_writedata(p.a->ep, p.a->buf, 16, p.a->desc, 75, 0, at, key, CTX(16)) :
		   i == 1 ? fi_inject_writedata(p.a->ep, p.a->buf, 16, 76, 0, at, key) :
			    post_rma(p, true, MESSAGE, 16, FI_REMOTE_CQ_DATA));
		struct fi_cq_tagged_entry entry = expect_completion(p.b->rxcq, CTX(i));

		CHECK_EQ(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
		CHECK_EQ(entry.data, 75 + i);
		CHECK_FILLED(p.b->buf + 100, 16, i);
		CHECK_MEM(p.b->buf, "\0\0\0", 4);
		if (i != 1)
			CHECK_EQ(expect_completion(p.a->txcq, CTX(16)).flags, FI_RMA | FI_WRITE);
	}
	expect_no_completion(p.a->txcq);
}

TEST(rma_selective_completion)
{
	struct pair p = msg_pair(OPTS(.caps = FI_RMA, .tx_bind = FI_SELECTIVE_COMPLETION));

	for (enum form form = PLAIN; form < FORMS; form++) {
		OK(post_rma(p, true, form, 10, 0));
		OK(post_rma(p, false, form, 11, 0));
	}
	OK(post_rma(p, true, MESSAGE, 12, FI_COMPLETION));
	OK(post_rma(p, false, MESSAGE, 13, FI_COMPLETION));
	expect_completion(p.a->txcq, CTX(12));
	expect_completion(p.a->txcq, CTX(13));
	expect_no_completion(p.a->txcq);
}

TEST(rma_honours_the_regions_access)
{
	for (int write = 0; write < 2; write++) {
		struct pair p = msg_pair(RMA);

		p.b->mr = register_memory(p.b, p.b->buf, 4096, write ? FI_REMOTE_READ : FI_REMOTE_WRITE);
		move_and_check(p, !write, PLAIN, 1000);
		OK(post_rma(p, write, MESSAGE, 1000, FI_TRANSMIT_COMPLETE));
		struct fi_cq_err_entry error = next_cq_error(p.a->txcq);

		CHECK_EQ(error.op_context, CTX(1000));
		CHECK_EQ(error.flags, FI_RMA | (write ? FI_WRITE : FI_READ));
		/* An iWARP peer may just end the connection. */
		CHECK(error.err == FI_EACCES || on_iwarp());
	}
}

TEST(rma_bad_arguments_are_refused_at_once)
{
	struct pair p = msg_pair(RMA);
	struct side *a = p.a;
	struct iovec iov = { a->buf, 16 };
	struct fi_rma_iov far[] = { { remote(p.b, 0), 8, fi_mr_key(p.b->mr) },
				    { remote(p.b, 8), 8, fi_mr_key(p.b->mr) } };
	struct fi_msg_rma msg = { &iov, &a->desc, 1, 0, far, 2, NULL, 0 };

	CHECK_EQ(fi_writemsg(a->ep, &msg, 0), -FI_EINVAL);
	CHECK_EQ(fi_readmsg(a->ep, &msg, 0), -FI_EINVAL);
	msg.rma_iov_count = 1;
	msg.rma_iov = NULL;
	CHECK_EQ(fi_writemsg(a->ep, &msg, 0), -FI_EINVAL);
	CHECK_EQ(fi_readmsg(a->ep, NULL, 0), -FI_EINVAL);
	REFUSED(fi_read(a->ep, a->buf, 8, NULL, 0, far->addr, far->key, NULL));
	CHECK_EQ(post_rma(p, true, PLAIN, a->info->ep_attr->max_msg_size + 1, 0), -FI_EMSGSIZE);
	CHECK_EQ(post_rma(p, false, VECTOR, SIZE_MAX, 0), -FI_EMSGSIZE);
	move_and_check(p, true, PLAIN, 100);
	if (device_has(DEV_DATAGRAMS)) {
		a = dgram_pair(DEFAULTS).a;
		CHECK_EQ(fi_write(a->ep, a->buf, 8, a->desc, a->peer, 0, 0, NULL), -FI_ENOSYS);
	}
}

TEST(rma_between_two_guests, .tags = PAIR)
{
	struct side *side = msg_with(other_guest, role == SERVER, RMA);
	uint64_t own[] = { remote(side, 0), fi_mr_key(side->mr) }, far[2];

	fill(side->buf, 20000, role);
	tell(other_guest, own, sizeof(own));
	hear(other_guest, far, sizeof(far));
	OK(fi_read(side->ep, side->buf + 20000, 20000, side->desc, 0, far[0], far[1], CTX(1)));
	expect_completion(side->txcq, CTX(1));
	OK(fi_write(side->ep, side->buf + 20000, 20000, side->desc, 0, far[0] + 40000, far[1], CTX(2)));
	expect_completion(side->txcq, CTX(2));
	meet(other_guest);
	CHECK_FILLED(side->buf + 40000, 20000, role);
}
