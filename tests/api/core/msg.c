/* The fi_msg calls, on both kinds of endpoint wherever they apply to both. */
#include "core/common.h"

TEST(msg_sizes_in_both_directions, .tags = BASIC)
{
	static const size_t sizes[] = { 0, 1, 8, 63, 64, 65, 256, 257, 1024, 1025, 4097, BUF_SIZE };
	struct pair p = msg_pair(DEFAULTS);

	for (size_t i = 0; i < COUNT(sizes); i++) {
		transfer(p.a, p.b, sizes[i]);
		transfer(p.b, p.a, sizes[i]);
	}
}

TEST(msg_of_several_megabytes, .tags = BASIC | HEAVY)
{
	struct pair p = msg_pair(OPTS(.buf_size = 3 << 20));

	transfer(p.a, p.b, 3 << 20);
}

TEST(msg_waits_for_a_late_receive, .tags = BASIC, .needs = DEV_RNR_RETRY)
{
	struct pair p = msg_pair(DEFAULTS);

	fill(p.a->buf, 500, 1);
	post_send(p.a, 0, 500, CTX(1));
	expect_no_completion(p.b->rxcq);
	post_recv(p.b, 0, 500, CTX(2));
	expect_completion(p.a->txcq, CTX(1));
	expect_completion(p.b->rxcq, CTX(2));
	CHECK_FILLED(p.b->buf, 500, 1);
}

/* Splits 240 bytes into count pieces, each 1,000 bytes after the last. */
static void scatter(struct side *side, size_t count, struct iovec *iov, void **desc)
{
	for (size_t i = 0; i < count; i++) {
		iov[i] = (struct iovec){ side->buf + 1000 * i, 240 / count };
		desc[i] = side->desc;
	}
}

TEST_BOTH(msg_vectors_gather_and_scatter)
{
	struct pair p = open_pair(DEFAULTS);
	struct iovec out[6], in[6];
	void *out_desc[6], *in_desc[6];
	uint8_t whole[240];

	for (size_t sends = 1; sends <= 6 && sends <= p.a->info->tx_attr->iov_limit; sends++) {
		for (size_t recvs = 1; recvs <= 6 && recvs <= p.b->info->rx_attr->iov_limit; recvs++) {
			note("%zu pieces into %zu", sends, recvs);
			scatter(p.a, sends, out, out_desc);
			scatter(p.b, recvs, in, in_desc);
			fill(whole, sizeof(whole), sends * 8 + recvs);
			for (size_t i = 0; i < sends; i++)
				memcpy(out[i].iov_base, whole + i * out->iov_len, out->iov_len);

			OK(fi_recvv(p.b->ep, in, in_desc, recvs, FI_ADDR_UNSPEC, CTX(1)));
			OK(fi_sendv(p.a->ep, out, out_desc, sends, p.a->peer, CTX(2)));
			expect_completion(p.a->txcq, CTX(2));
			CHECK_EQ(expect_completion(p.b->rxcq, CTX(1)).len, sizeof(whole));
			for (size_t i = 0; i < recvs; i++)
				CHECK_MEM(in[i].iov_base, whole + i * in->iov_len, in->iov_len);
		}
	}
}

TEST_BOTH(msg_empty_pieces_are_skipped, .profile = "roce-v2")
{
	struct pair p = open_pair(DEFAULTS);
	struct iovec out[] = { { NULL, 0 }, { p.a->buf, 700 } };
	struct iovec in[] = { { p.b->buf + 900, 0 }, { p.b->buf, 700 } };

	/* Some devices read a scatter entry of length zero as 2 GiB. */
	fill(p.a->buf, 700, 1);
	OK(fi_recvv(p.b->ep, in, (void *[]){ p.b->desc, p.b->desc }, 2, FI_ADDR_UNSPEC, CTX(1)));
	OK(fi_sendv(p.a->ep, out, (void *[]){ NULL, p.a->desc }, 2, p.a->peer, CTX(2)));
	expect_completion(p.a->txcq, CTX(2));
	CHECK_EQ(expect_completion(p.b->rxcq, CTX(1)).len, 700);
	CHECK_FILLED(p.b->buf, 700, 1);
}

TEST_BOTH(msg_of_no_bytes_needs_no_buffer)
{
	struct pair p = open_pair(DEFAULTS);
	struct fi_msg out = { .addr = p.a->peer, .context = CTX(2) }, in = { .context = CTX(2) };

	OK(fi_recv(p.b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, CTX(0)));
	OK(fi_recvv(p.b->ep, NULL, NULL, 0, FI_ADDR_UNSPEC, CTX(1)));
	OK(fi_recvmsg(p.b->ep, &in, 0));
	OK(fi_recv(p.b->ep, NULL, 4096, NULL, FI_ADDR_UNSPEC, CTX(3)));
	OK(fi_send(p.a->ep, NULL, 0, NULL, p.a->peer, CTX(0)));
	OK(fi_sendv(p.a->ep, NULL, NULL, 0, p.a->peer, CTX(1)));
	OK(fi_sendmsg(p.a->ep, &out, 0));
	OK(fi_inject(p.a->ep, NULL, 0, p.a->peer));
	for (int i = 0; i < 3; i++)
		expect_completion(p.a->txcq, CTX(i));
	for (int i = 0; i < 4; i++)
		CHECK_EQ(expect_completion(p.b->rxcq, CTX(i)).len, 0);
}

TEST_BOTH(msg_inject_frees_the_buffer_at_once)
{
	struct pair p = open_pair(DEFAULTS);
	size_t most = p.a->info->tx_attr->inject_size;
	uint8_t *plain = zeroed(most + 1);
	struct iovec iov = { plain, most };
	struct fi_msg msg = { &iov, NULL, 1, p.a->peer, CTX(1), 0 };

	if (on_sim())
		simnic()->hold_delivery(true);
	for (int i = 0; i < 2; i++) {
		post_recv(p.b, i * most, most, CTX(i));
		fill(plain, most, i);
		OK(i ? fi_sendmsg(p.a->ep, &msg, FI_INJECT) : fi_inject(p.a->ep, plain, most, p.a->peer));
		memset(plain, 0, most);
	}
	if (on_sim())
		simnic()->hold_delivery(false);
	for (int i = 0; i < 2; i++) {
		CHECK_EQ(expect_completion(p.b->rxcq, CTX(i)).len, most);
		CHECK_FILLED(p.b->buf + i * most, most, i);
	}
	/* Only the flag's form completes. */
	expect_completion(p.a->txcq, CTX(1));
	expect_no_completion(p.a->txcq);

	iov.iov_len++;
	CHECK_EQ(fi_inject(p.a->ep, plain, most + 1, p.a->peer), -FI_EMSGSIZE);
	CHECK_EQ(fi_sendmsg(p.a->ep, &msg, FI_INJECT), -FI_EMSGSIZE);
}

TEST_BOTH(msg_short_send_needs_no_descriptor)
{
	struct pair p = open_pair(DEFAULTS);

	post_recv(p.b, 0, 64, CTX(1));
	OK(fi_send(p.a->ep, "unregistered", 13, NULL, p.a->peer, CTX(2)));
	expect_completion(p.a->txcq, CTX(2));
	expect_completion(p.b->rxcq, CTX(1));
	CHECK_STR((char *)p.b->buf, "unregistered");
}

TEST_BOTH(msg_inject_stream_needs_no_transmit_reads)
{
	struct pair p = open_pair(OPTS(.tx_size = 16));

	for (uint32_t i = 0; i < 3 * p.a->info->tx_attr->size; i++) {
		ssize_t status;

		post_recv(p.b, 0, sizeof(i), CTX(i));
		EVENTUALLY((status = fi_inject(p.a->ep, &i, sizeof(i), p.a->peer)) != -FI_EAGAIN);
		OK(status);
		expect_completion(p.b->rxcq, CTX(i));
		CHECK_MEM(p.b->buf, &i, sizeof(i));
	}
	expect_no_completion(p.a->txcq);
}

TEST_BOTH(msg_remote_cq_data_comes_only_when_sent, .needs = DEV_IMMEDIATE_DATA)
{
	struct pair p = open_pair(DEFAULTS);
	struct iovec iov = { p.a->buf, 600 };
	struct fi_msg msg = { &iov, &p.a->desc, 1, p.a->peer, NULL, 0xfedcba92 };

	for (int i = 0; i < 4; i++)
		post_recv(p.b, 0, 600, CTX(i));
	OK(fi_senddata(p.a->ep, p.a->buf, 600, p.a->desc, 0xfedcba90, p.a->peer, NULL));
	OK(fi_injectdata(p.a->ep, NULL, 0, 0xfedcba91, p.a->peer));
	OK(fi_sendmsg(p.a->ep, &msg, FI_REMOTE_CQ_DATA));
	OK(fi_sendmsg(p.a->ep, &msg, 0));
	for (int i = 0; i < 3; i++) {
		struct fi_cq_tagged_entry entry = expect_completion(p.b->rxcq, CTX(i));

		CHECK_EQ(entry.flags, FI_MSG | FI_RECV | FI_REMOTE_CQ_DATA);
		CHECK_EQ(entry.data, 0xfedcba90u + i);
		CHECK_EQ(expect_completion(p.a->txcq, NULL).flags, FI_MSG | FI_SEND);
	}
	CHECK_EQ(expect_completion(p.b->rxcq, CTX(3)).flags, FI_MSG | FI_RECV);
}

TEST_BOTH(msg_selective_completion_reports_what_was_asked)
{
	struct pair p = open_pair(
		OPTS(.tx_bind = FI_SELECTIVE_COMPLETION, .rx_bind = FI_SELECTIVE_COMPLETION));

	post_recv(p.b, 0, 8, CTX(1));
	OK(recv_with(p.b, 0, 8, CTX(2), FI_COMPLETION));
	OK(recv_with(p.b, 0, 8, CTX(3), 0));
	OK(recv_with(p.b, 0, 8, CTX(4), FI_COMPLETION));
	post_send(p.a, 0, 8, CTX(1));
	OK(send_with(p.a, 0, 8, CTX(2), 0));
	OK(send_with(p.a, 0, 8, CTX(3), FI_COMPLETION));
	post_send(p.a, 0, 8, CTX(4));

	expect_completion(p.a->txcq, CTX(3));
	expect_completion(p.b->rxcq, CTX(2));
	expect_completion(p.b->rxcq, CTX(4));
	expect_no_completion(p.a->txcq);

	/* A failure is reported whether asked for or not. */
	post_recv(p.b, 0, 2, CTX(5));
	post_send(p.a, 0, 8, CTX(5));
	expect_cq_error(p.b->rxcq, CTX(5), FI_ETRUNC);
}

TEST_BOTH(msg_selective_completion_follows_op_flags)
{
	struct pair p = open_pair(OPTS(.tx_bind = FI_SELECTIVE_COMPLETION, .tx_flags = FI_COMPLETION,
				       .rx_bind = FI_SELECTIVE_COMPLETION, .rx_flags = FI_COMPLETION));

	/* A call's own flags replace the endpoint's, and inject never completes. */
	OK(recv_with(p.b, 0, 8, CTX(1), 0));
	OK(recv_with(p.b, 0, 8, CTX(2), 0));
	OK(send_with(p.a, 0, 8, CTX(1), 0));
	OK(fi_inject(p.a->ep, "x", 1, p.a->peer));
	transfer(p.a, p.b, 8);
}

TEST_BOTH(msg_full_queues_answer_eagain_and_recover)
{
	struct pair p = open_pair(OPTS(.tx_size = 8, .rx_size = 8));
	size_t recvs = 0, sends = 0;
	ssize_t status;

	while (!(status = recv_with(p.b, 0, 8, CTX(recvs), 0)))
		CHECK_LE(++recvs, 1 << 16);
	CHECK_EQ(status, -FI_EAGAIN);
	CHECK_GE(recvs, p.b->info->rx_attr->size);

	for (; sends < recvs; sends++) {
		EVENTUALLY((status = send_with(p.a, 0, 8, CTX(sends), 0)) != -FI_EAGAIN);
		OK(status);
	}
	for (size_t i = 0; i < recvs; i++) {
		expect_completion(p.a->txcq, CTX(i));
		expect_completion(p.b->rxcq, CTX(i));
	}
	transfer(p.a, p.b, 8);
}

TEST(msg_transmit_queue_holds_its_advertised_size, .needs = DEV_RNR_RETRY)
{
	struct pair p = msg_pair(OPTS(.tx_size = 8));
	size_t sends = 0;
	ssize_t status;

	/* With no receive posted, nothing leaves the queue. */
	while (!(status = send_with(p.a, 0, 8, CTX(sends), 0)))
		CHECK_LE(++sends, 1 << 16);
	CHECK_EQ(status, -FI_EAGAIN);
	CHECK_GE(sends, p.a->info->tx_attr->size);
	for (size_t i = 0; i < sends; i++)
		post_recv(p.b, 0, 8, CTX(i));
	for (size_t i = 0; i < sends; i++) {
		expect_completion(p.a->txcq, CTX(i));
		expect_completion(p.b->rxcq, CTX(i));
	}
}

TEST_BOTH(msg_bad_arguments_lose_nothing_posted)
{
	struct pair p = open_pair(DEFAULTS);
	struct side *a = p.a, *b = p.b;
	struct iovec *many = zeroed(1000 * sizeof(*many));
	void **descs = zeroed(1000 * sizeof(*descs));

	for (int i = 0; i < 1000; i++) {
		many[i] = (struct iovec){ a->buf, 1 };
		descs[i] = a->desc;
	}
	post_recv(b, 0, 8, CTX(1));
	OK(send_with(a, 0, 8, CTX(2), FI_MORE));

	CHECK_EQ(fi_sendv(a->ep, many, descs, a->info->tx_attr->iov_limit + 1, a->peer, NULL),
		 -FI_EINVAL);
	CHECK_EQ(fi_recvv(a->ep, many, descs, 1000, FI_ADDR_UNSPEC, NULL), -FI_EINVAL);
	CHECK_EQ(fi_sendv(a->ep, NULL, descs, 1, a->peer, NULL), -FI_EINVAL);
	CHECK_EQ(fi_recvv(b->ep, NULL, descs, 1, FI_ADDR_UNSPEC, NULL), -FI_EINVAL);
	CHECK_EQ(fi_sendmsg(a->ep, NULL, 0), -FI_EINVAL);
	CHECK_EQ(fi_recvmsg(b->ep, NULL, 0), -FI_EINVAL);
	CHECK_EQ(fi_inject(a->ep, NULL, 8, a->peer), -FI_EINVAL);
	CHECK_EQ(send_with(a, 0, a->info->ep_attr->max_msg_size + 1, NULL, 0), -FI_EMSGSIZE);
	CHECK_EQ(send_with(a, 0, (1ul << 32) + 8, NULL, 0), -FI_EMSGSIZE);
	CHECK_EQ(send_with(a, 0, 8, NULL, FI_TRIGGER), -FI_EBADFLAGS);
	CHECK_EQ(recv_with(b, 0, 8, NULL, FI_MULTI_RECV), -FI_EBADFLAGS);
	REFUSED(fi_recv(b->ep, b->buf, 8, NULL, FI_ADDR_UNSPEC, NULL));

	expect_completion(a->txcq, CTX(2));
	expect_completion(b->rxcq, CTX(1));
	transfer(a, b, 100);
	transfer(b, a, 100);
}
