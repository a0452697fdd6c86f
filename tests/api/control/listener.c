/* What programs written for stock do with listeners and their requests. */
#include "traffic.h"

static struct pair listening_pair(void)
{
	struct pair p = { .b = open_server(DEFAULTS) };

	p.a = open_client(name_of(&p.b->pep->fid), DEFAULTS);
	return p;
}

static struct event next_request(struct pair p)
{
	return expect_event_driving(p.b->eq, FI_CONNREQ, &p.b->pep->fid, p.a->eq);
}

/* Returns once the server's EQ holds a request, and leaves it there. */
static void await_request(struct pair p)
{
	char entry[256];

	EVENTUALLY((CHECK(!poll_event(p.a->eq, &(struct event){ 0 })),
		    fi_eq_read(p.b->eq, &(uint32_t){ 0 }, entry, sizeof(entry), FI_PEEK) > 0));
}

TEST(passive_endpoint_binds_its_eq_again, .tags = BASIC)
{
	struct pair p = listening_pair();

	OK(fi_pep_bind(p.b->pep, &p.b->eq->fid, 0));
	connect_sides(p.a, p.b, NULL);
}

TEST(passive_endpoint_moves_to_another_eq_with_its_unread_requests)
{
	struct pair p = listening_pair();
	struct fid_eq *first = p.b->eq;
	struct fid_ep *early = start_connect(p.a, NULL);

	await_request(p);
	p.b->eq = open_eq(p.b, (struct fi_eq_attr){ .wait_obj = FI_WAIT_FD });
	OK(fi_pep_bind(p.b->pep, &p.b->eq->fid, 0));
	expect_no_event(first);
	CLOSE(first);

	struct fid_ep *accepted = accept_next(p.b, NULL);

	expect_event_driving(p.a->eq, FI_CONNECTED, &early->fid, p.b->eq);
	expect_event(p.b->eq, FI_CONNECTED, &accepted->fid);
	connect_sides(p.a, p.b, NULL);
	transfer(p.a, p.b, 8);
	/* The EQ was opened after it, and is closed first. */
	CLOSE(p.b->pep);
}

TEST(passive_endpoint_that_closes_rejects_its_unread_requests)
{
	struct pair p = listening_pair();
	struct fid_ep *ep = start_connect(p.a, NULL);

	await_request(p);
	CLOSE(p.b->pep);
	expect_no_event(p.b->eq);
	CHECK_GE(expect_eq_error(p.a->eq, &ep->fid, NULL).err, 1);
}

TEST(reject_works_after_an_endpoint_was_opened_on_the_request)
{
	struct pair p = listening_pair();

	for (int enabled = 0; enabled < 2; enabled++) {
		struct fid_ep *client = start_connect(p.a, NULL);
		struct fi_info *request = next_request(p).info;
		struct fid_ep *ep = (enabled ? enabled_ep : bound_ep)(p.b, request, NULL);

		if (enabled)
			OK(fi_recv(ep, p.b->buf, 8, p.b->desc, 0, CTX(1)));
		OK(fi_reject(p.b->pep, request->handle, "full", 5));
		struct fi_eq_err_entry error = expect_eq_error(p.a->eq, &client->fid, NULL);

		CHECK_EQ(error.err, FI_ECONNREFUSED);
		CHECK_EQ(error.err_data_size, 5);
		CHECK_STR(error.err_data, "full");
		if (enabled)
			expect_cq_error(p.b->rxcq, CTX(1), FI_ECANCELED);
		REFUSED(fi_reject(p.b->pep, request->handle, NULL, 0));
		REFUSED(fi_accept(ep, NULL, 0));
		expect_no_event(p.b->eq);
		CLOSE(ep);
	}
}

TEST(reject_does_not_end_a_connection_that_was_accepted)
{
	struct pair p = listening_pair();

	start_connect(p.a, NULL);
	struct fi_info *request = next_request(p).info;

	OK(fi_accept(enabled_ep(p.b, request, NULL), NULL, 0));
	REFUSED(fi_reject(p.b->pep, request->handle, NULL, 0));
	expect_event_driving(p.a->eq, FI_CONNECTED, &p.a->ep->fid, p.b->eq);
	expect_event(p.b->eq, FI_CONNECTED, &p.b->ep->fid);
	transfer(p.a, p.b, 8);
}
