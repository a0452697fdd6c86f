/* Opens stacks of a utility provider and a core one, and drives them. */
#include "layered/stack.h"

static void as_rdm(struct fi_info *hints)
{
	hints->mode = 0;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
}

struct side *open_stack(const char *asked, const char *stack)
{
	struct opts opts = { .provider = asked, .caps = FI_TAGGED | FI_RMA, .one_cq = true,
			     .buf_size = LARGEST, .tune = as_rdm };
	const char *node = strstr(stack, "rxm") ? test_addr() : NULL;
	struct fi_info *info = get_info(hints_for(FI_EP_RDM, &opts), node, NULL, node ? FI_SOURCE : 0);

	CHECK_STR(info->fabric_attr->prov_name, stack);
	struct side *side = open_side_on(info, &opts);

	enabled_ep(side, info, NULL);
	return side;
}

struct pair introduce(struct side *a, struct side *b)
{
	a->peer = insert(a, name_of(&b->ep->fid));
	b->peer = insert(b, name_of(&a->ep->fid));
	check_same_name(lookup(a->av, a->peer), name_of(&b->ep->fid));
	CHECK_EQ(a->info->domain_attr->mode, 0);
	return (struct pair){ a, b };
}

void turn_both(struct side *a, struct side *b)
{
	fi_cq_read(a->txcq, NULL, 0);
	fi_cq_read(b->txcq, NULL, 0);
}

struct fi_cq_err_entry finish_turning(struct side *side, struct side *other, void *context)
{
	struct fi_cq_err_entry outcome;

	EVENTUALLY((turn_both(side, other), poll_outcome(side->txcq, &outcome)));
	CHECK_EQ(-outcome.err, 0);
	CHECK_EQ(outcome.op_context, context);
	return outcome;
}

void move_tagged(struct side *from, struct side *to, size_t len)
{
	note("%zu bytes", len);
	fill(from->buf, len, len);
	OK(fi_trecv(to->ep, to->buf, LARGEST, to->desc, FI_ADDR_UNSPEC, len, 0, CTX(1)));
	POST((turn_both(from, to), fi_tsend(from->ep, from->buf, len, from->desc, from->peer, len, CTX(2))));
	CHECK_EQ(finish_turning(to, from, CTX(1)).len, len);
	finish_turning(from, to, CTX(2));
	CHECK_FILLED(to->buf, len, len);
}

struct pair layered_pair(const char *utility, bool by_hints)
{
	static char stack[64];

	/* The first call changes what provider_name gives. */
	if (!stack[0])
		snprintf(stack, sizeof(stack), "%s;%s", provider_name(), utility);
	if (by_hints)
		unsetenv("FI_PROVIDER");
	else
		setenv("FI_PROVIDER", stack, 1);
	struct side *a = open_stack(by_hints ? stack : NULL, stack);

	return introduce(a, open_stack(by_hints ? stack : NULL, stack));
}

struct pair stacked_pair(const char *first, const char *second)
{
	note("%s with %s", first, second);
	struct side *a = open_stack(first, first);

	return introduce(a, open_stack(second, second));
}
