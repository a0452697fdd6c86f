/* Fabrics, domains and memory regions, and the rules for binding and closing objects. */
#include <rdma/fi_collective.h>
#include <rdma/fi_tagged.h>

#include "core/common.h"

TEST_BOTH(objects_carry_their_class_and_context)
{
	struct side *side = open_pair(DEFAULTS).a;
	const struct {
		struct fid *fid;
		size_t class;
	} objects[] = {
		{ &side->fabric->fid, FI_CLASS_FABRIC }, { &side->domain->fid, FI_CLASS_DOMAIN },
		{ &side->eq->fid, FI_CLASS_EQ },	 { &side->txcq->fid, FI_CLASS_CQ },
		{ &side->mr->fid, FI_CLASS_MR },
	};

	for (size_t i = 0; i < COUNT(objects); i++) {
		CHECK_EQ(objects[i].fid->fclass, objects[i].class);
		CHECK_EQ(objects[i].fid->context, side);
		CHECK_EQ(fi_control(objects[i].fid, 9999, NULL), -FI_ENOSYS);
		CHECK_EQ(fi_open_ops(objects[i].fid, "unknown", 0, &(void *){ 0 }, NULL), -FI_ENOSYS);
	}
	CHECK_EQ(side->ep->fid.fclass, FI_CLASS_EP);
}

static void check_busy(struct side *side)
{
	CHECK_EQ(fi_close(&side->fabric->fid), -FI_EBUSY);
	CHECK_EQ(fi_close(&side->domain->fid), -FI_EBUSY);
	CHECK_EQ(fi_close(&side->txcq->fid), -FI_EBUSY);
	CHECK_EQ(fi_close(&side->rxcq->fid), -FI_EBUSY);
	CHECK_EQ(fi_close(side->av ? &side->av->fid : &side->eq->fid), -FI_EBUSY);
	CHECK_EQ(fi_close(&side->srx->fid), -FI_EBUSY);
}

TEST_BOTH(objects_in_use_are_busy_and_keep_working)
{
	struct pair p = open_pair(OPTS(.srx = true));

	post_recv(p.b, 0, 8, CTX(1));
	check_busy(p.a);
	check_busy(p.b);
	post_send(p.a, 0, 8, CTX(2));
	expect_completion(p.a->txcq, CTX(2));
	expect_completion(p.b->rxcq, CTX(1));
	transfer(p.b, p.a, 100);
}

TEST(objects_each_child_keeps_its_parent_busy)
{
	struct side *side = open_server(DEFAULTS);

	CLOSE(side->txcq);
	CLOSE(side->rxcq);
	CHECK_EQ(fi_close(&side->domain->fid), -FI_EBUSY);
	side->av = open_av(side, (struct fi_av_attr){ 0 });
	CLOSE(side->mr);
	CHECK_EQ(fi_close(&side->domain->fid), -FI_EBUSY);
	side->txcq = open_cq(side, (struct fi_cq_attr){ 0 });
	CLOSE(side->av);
	CHECK_EQ(fi_close(&side->domain->fid), -FI_EBUSY);
	CLOSE(side->txcq);
	CLOSE(side->domain);

	CHECK_EQ(fi_close(&side->eq->fid), -FI_EBUSY);
	CLOSE(side->pep);
	CHECK_EQ(fi_close(&side->fabric->fid), -FI_EBUSY);
	CLOSE(side->eq);
	CLOSE(side->fabric);
}

TEST(objects_of_unknown_names_do_not_open)
{
	struct side *side = open_side(FI_EP_MSG, DEFAULTS);
	struct fi_info *info = own_info(fi_dupinfo(side->info));
	struct fid_domain *domain;
	struct fid_ep *ep;

	info->domain_attr->name[0] = '?';
	REFUSED(fi_domain(side->fabric, info, &domain, NULL));
	REFUSED(fi_domain(side->fabric, NULL, &domain, NULL));
	REFUSED(fi_endpoint(side->domain, NULL, &ep, NULL));

	info = own_info(fi_dupinfo(side->info));
	info->ep_attr->type = FI_EP_RDM;
	REFUSED(fi_endpoint(side->domain, info, &ep, NULL));
}

static struct fid_ep *bare_ep(struct side *side, struct fi_info *info)
{
	struct fid_ep *ep;

	OK(fi_endpoint(side->domain, info, &ep, NULL));
	OWN(ep);
	return ep;
}

TEST(objects_enable_names_the_missing_binding)
{
	FOR_EACH_TYPE(type) {
		struct side *side = open_side(type, DEFAULTS);
		struct fid *other = side->av ? &side->av->fid : &side->eq->fid;
		struct fid_ep *no_cq = bare_ep(side, side->info), *ep = bare_ep(side, side->info);

		OK(fi_ep_bind(no_cq, other, 0));
		CHECK_EQ(fi_enable(no_cq), -FI_ENOCQ);
		OK(fi_ep_bind(no_cq, &side->txcq->fid, FI_TRANSMIT));
		CHECK_EQ(fi_enable(no_cq), -FI_ENOCQ);

		struct fid_ep *no_txcq = bare_ep(side, side->info);

		OK(fi_ep_bind(no_txcq, other, 0));
		OK(fi_ep_bind(no_txcq, &side->rxcq->fid, FI_RECV));
		CHECK_EQ(fi_enable(no_txcq), -FI_ENOCQ);

		OK(fi_ep_bind(ep, &side->txcq->fid, FI_TRANSMIT | FI_RECV));
		CHECK_EQ(fi_enable(ep), side->av ? -FI_ENOAV : -FI_ENOEQ);
		OK(fi_ep_bind(ep, other, 0));
		OK(fi_enable(ep));
	}
}

TEST(objects_bind_refuses_what_cannot_work)
{
	struct side *side = open_side(FI_EP_DGRAM, DEFAULTS), *foreign = open_dgram(DEFAULTS);
	struct fid_ep *ep = bare_ep(side, side->info);

	CHECK_EQ(fi_ep_bind(ep, &side->txcq->fid, FI_SELECTIVE_COMPLETION), -FI_EBADFLAGS);
	CHECK_EQ(fi_ep_bind(ep, &side->txcq->fid, FI_TRANSMIT | FI_PEEK), -FI_EBADFLAGS);
	REFUSED(fi_ep_bind(ep, &foreign->txcq->fid, FI_TRANSMIT));
	REFUSED(fi_ep_bind(ep, &foreign->av->fid, 0));
	REFUSED(fi_ep_bind(ep, &side->fabric->fid, 0));
	REFUSED(fi_ep_bind(ep, NULL, 0));

	OK(fi_ep_bind(ep, &side->txcq->fid, FI_TRANSMIT));
	REFUSED(fi_ep_bind(ep, &side->rxcq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_ep_bind(ep, &side->rxcq->fid, FI_RECV));
	OK(fi_ep_bind(ep, &side->av->fid, 0));
	REFUSED(fi_ep_bind(ep, &open_av(side, (struct fi_av_attr){ 0 })->fid, 0));
	OK(fi_enable(ep));
	REFUSED(fi_ep_bind(ep, &open_cq(side, (struct fi_cq_attr){ 0 })->fid, FI_RECV));

	side->ep = ep;
	foreign->peer = insert(foreign, name_of(&ep->fid));
	transfer(foreign, side, 16);
}

TEST(objects_disabled_endpoint_sends_nothing)
{
	FOR_EACH_TYPE(type) {
		struct side *side = open_side(type, DEFAULTS);
		struct fid_ep *ep = bound_ep(side, side->info, NULL);

		CHECK_EQ(fi_send(ep, side->buf, 8, side->desc, 0, NULL), -FI_EOPBADSTATE);
		CHECK_EQ(fi_inject(ep, side->buf, 8, 0), -FI_EOPBADSTATE);
		expect_no_completion(side->txcq);
	}
}

TEST(objects_one_way_endpoints_need_one_cq)
{
	struct side *out = open_side(FI_EP_DGRAM, OPTS(.caps = FI_SEND));
	struct side *in = open_side(FI_EP_DGRAM, OPTS(.caps = FI_RECV));

	out->ep = bare_ep(out, out->info);
	OK(fi_ep_bind(out->ep, &out->txcq->fid, FI_TRANSMIT));
	OK(fi_ep_bind(out->ep, &out->av->fid, 0));
	OK(fi_enable(out->ep));
	in->ep = bare_ep(in, in->info);
	OK(fi_ep_bind(in->ep, &in->rxcq->fid, FI_RECV));
	OK(fi_ep_bind(in->ep, &in->av->fid, 0));
	OK(fi_enable(in->ep));

	out->peer = insert(out, name_of(&in->ep->fid));
	transfer(out, in, 16);
	REFUSED(fi_recv(out->ep, out->buf, 8, out->desc, 0, NULL));
	REFUSED(fi_send(in->ep, in->buf, 8, in->desc, insert(in, name_of(&out->ep->fid)), NULL));
}

TEST_BOTH(objects_unsupported_calls_say_so)
{
	struct pair p = open_pair(DEFAULTS);
	struct side *a = p.a;
	struct fid_poll *poll;
	struct fid_wait *wait;
	struct fid_ep *ep;

	CHECK_EQ(fi_tsend(a->ep, a->buf, 8, a->desc, a->peer, 1, NULL), -FI_ENOSYS);
	CHECK_EQ(fi_trecv(a->ep, a->buf, 8, a->desc, a->peer, 1, 0, NULL), -FI_ENOSYS);
	CHECK_EQ(fi_tinject(a->ep, a->buf, 8, a->peer, 1), -FI_ENOSYS);
	CHECK_EQ(fi_barrier(a->ep, 0, NULL), -FI_ENOSYS);
	CHECK_EQ(fi_scalable_ep(a->domain, a->info, &ep, NULL), -FI_ENOSYS);
	CHECK_EQ(fi_tx_context(a->ep, 0, NULL, &ep, NULL), -FI_ENOSYS);
	CHECK_EQ(fi_rx_context(a->ep, 0, NULL, &ep, NULL), -FI_ENOSYS);
	CHECK_EQ(fi_poll_open(a->domain, &(struct fi_poll_attr){ 0 }, &poll), -FI_ENOSYS);
	CHECK_EQ(fi_wait_open(a->fabric, &(struct fi_wait_attr){ 0 }, &wait), -FI_ENOSYS);
	transfer(p.a, p.b, 8);
}

TEST(mr_every_form_of_registration_works)
{
	struct pair p = msg_pair(OPTS(.caps = FI_RMA));
	uint8_t *memory = zeroed(3000);
	struct iovec second = { memory + 1001, 999 }, third = { memory + 2000, 1000 };
	struct fi_mr_attr attr = {
		.mr_iov = &third, .iov_count = 1, .access = FI_REMOTE_WRITE, .context = CTX(2)
	};
	struct fid_mr *mr[3];

	OK(fi_mr_reg(p.b->domain, memory, 1000, FI_REMOTE_WRITE, 0, 0, 0, &mr[0], CTX(0)));
	OK(fi_mr_regv(p.b->domain, &second, 1, FI_REMOTE_WRITE, 0, 0, 0, &mr[1], CTX(1)));
	OK(fi_mr_regattr(p.b->domain, &attr, 0, &mr[2]));
	for (size_t i = 0; i < COUNT(mr); i++) {
		uint8_t *target = memory + 1000 * i + 1;

		OWN(mr[i]);
		CHECK_EQ(mr[i]->fid.context, CTX(i));
		fill(p.a->buf, 999, i);
		OK(fi_write(p.a->ep, p.a->buf, 999, p.a->desc, 0, (uintptr_t)target,
			    fi_mr_key(mr[i]), CTX(i)));
		expect_completion(p.a->txcq, CTX(i));
		CHECK_FILLED(target, 999, i);
	}
}

TEST(mr_read_only_memory_can_be_sent)
{
	static const char constant[512] = "in a page that is not writable";
	struct pair p = msg_pair(DEFAULTS);
	struct fid_mr *mr = register_memory(p.a, (void *)constant, sizeof(constant), FI_SEND);

	post_recv(p.b, 0, sizeof(constant), CTX(1));
	OK(fi_send(p.a->ep, constant, sizeof(constant), fi_mr_desc(mr), 0, CTX(2)));
	expect_completion(p.a->txcq, CTX(2));
	expect_completion(p.b->rxcq, CTX(1));
	CHECK_MEM(p.b->buf, constant, sizeof(constant));
}

TEST(mr_bad_arguments_are_refused)
{
	struct side *side = open_side(FI_EP_MSG, DEFAULTS);
	struct iovec two[] = { { side->buf, 8 }, { side->buf + 64, 8 } };
	struct fid_mr *mr;

	REFUSED(fi_mr_regv(side->domain, two, 2, FI_SEND, 0, 0, 0, &mr, NULL));
	REFUSED(fi_mr_regv(side->domain, NULL, 1, FI_SEND, 0, 0, 0, &mr, NULL));
	REFUSED(fi_mr_regattr(side->domain, NULL, 0, &mr));
	REFUSED(fi_mr_reg(side->domain, side->buf, 8, FI_SEND, 0, 0, 0, NULL, NULL));
	REFUSED(fi_mr_reg(side->domain, side->buf, SIZE_MAX, FI_SEND, 0, 0, 0, &mr, NULL));
	CHECK_EQ(fi_mr_reg(side->domain, side->buf, 8, FI_SEND, 0, 0, FI_PEEK, &mr, NULL),
		 -FI_EBADFLAGS);
}
