/* Posts that may be refused, and completions that may be errors. */
#include <stdarg.h>

#include "traffic.h"

struct pair pair_of(enum fi_ep_type type, const struct opts *opts)
{
	note("%s", fi_tostr(&type, FI_TYPE_EP_TYPE));
	return type == FI_EP_MSG ? msg_pair(opts) : dgram_pair(opts);
}

void replace_endpoints(struct pair p)
{
	if (p.b->pep) {
		struct link link = connect_sides(p.a, p.b, NULL);

		p.a->ep = link.client, p.b->ep = link.server;
	} else {
		p.b->ep = enabled_ep(p.b, p.b->info, NULL);
		p.a->peer = insert(p.a, name_of(&p.b->ep->fid));
	}
}

void hold_on_sim(bool on)
{
	if (on_sim())
		simnic()->hold_delivery(on);
}

uint64_t wrong_key(struct side *side)
{
	return fi_mr_key(side->mr) ^ 0x40000055;
}

ssize_t rma_with(struct side *from, struct side *to, struct rma rma)
{
	struct iovec iov = { from->buf + rma.at, rma.len };
	bool by_address = to->info->domain_attr->mr_mode & (FI_MR_VIRT_ADDR | FI_MR_BASIC);
	struct fi_rma_iov target = { by_address ? remote(to, rma.at) : rma.at, rma.len,
				     rma.wrong_key ? wrong_key(to) : fi_mr_key(to->mr) };
	struct fi_msg_rma msg = { &iov, &from->desc, 1, from->peer, &target, 1, rma.context, rma.data };

	return rma.op == FI_READ ? fi_readmsg(from->ep, &msg, rma.flags) :
				   fi_writemsg(from->ep, &msg, rma.flags);
}

bool poll_outcome(struct fid_cq *cq, struct fi_cq_err_entry *outcome)
{
	/* An error entry begins with the fields of every other format. */
	*outcome = (struct fi_cq_err_entry){ 0 };
	ssize_t result = fi_cq_read(cq, outcome, 1);

	if (result == -FI_EAGAIN)
		return false;
	if (result == -FI_EAVAIL) {
		result = fi_cq_readerr(cq, outcome, 0);
		CHECK_GE(outcome->err, 1);
	}
	CHECK_EQ(result, 1);
	return true;
}

struct fi_cq_err_entry next_outcome(struct fid_cq *cq)
{
	struct fi_cq_err_entry outcome;

	EVENTUALLY(poll_outcome(cq, &outcome));
	return outcome;
}

void expect_outcomes(struct fid_cq *cq, int first, int count)
{
	for (int i = first; i < first + count; i++)
		CHECK_EQ(next_outcome(cq).op_context, CTX(i));
}

int poll_notice(struct fid_eq *eq, struct fid **fid)
{
	struct fi_eq_err_entry error = { 0 };
	struct event event;

	if (fi_eq_readerr(eq, &error, 0) > 0) {
		*fid = error.fid;
		CHECK_GE(error.err, 1);
		return -error.err;
	}
	struct fi_eq_cm_entry *entry = (void *)event.data;
	ssize_t len = fi_eq_read(eq, &event.type, entry, sizeof(event.data), 0);

	if (len == -FI_EAGAIN || len == -FI_EAVAIL)
		return 0;
	CHECK_GE(len, sizeof(*entry));
	if (event.type == FI_CONNREQ)
		own_info(entry->info);
	*fid = entry->fid;
	return event.type;
}

void expect_one_shutdown(struct side *side)
{
	expect_event(side->eq, FI_SHUTDOWN, &side->ep->fid);
	expect_no_event(side->eq);
}

struct fid_cntr *open_cntr(struct side *side, enum fi_wait_obj wait)
{
	struct fi_cntr_attr attr = { .events = FI_CNTR_EVENTS_COMP, .wait_obj = wait };
	struct fid_cntr *cntr;

	OK(fi_cntr_open(side->domain, &attr, &cntr, side));
	OWN(cntr);
	return cntr;
}

void load_providers(void)
{
	struct fi_param *params;
	int count;

	OK(fi_getparams(&params, &count));
	fi_freeparams(params);
}

long shell(const char *format, ...)
{
	char command[512], output[64] = "";
	va_list args;

	va_start(args, format);
	vsnprintf(command, sizeof(command), format, args);
	va_end(args);
	FILE *pipe = popen(command, "r");

	CHECK(pipe);
	while (fgets(output, sizeof(output), pipe))
		continue;
	if (pclose(pipe))
		FAIL("failed: %s", command);
	return atol(output);
}

int polls_of_an_empty_read(struct fid_cq *cq)
{
	const int reads = 100;
	uint64_t before = simnic()->calls(SIMNIC_ibv_poll_cq);
	struct fi_cq_tagged_entry entry;

	for (int i = 0; i < reads; i++)
		CHECK_EQ(fi_cq_read(cq, &entry, 1), -FI_EAGAIN);
	return (simnic()->calls(SIMNIC_ibv_poll_cq) - before + reads / 2) / reads;
}
