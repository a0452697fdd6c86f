/* Opens RDM endpoints, and keeps what their CQs deliver until a case asks for it. */
#include "rdm/rdm.h"

#include <poll.h>

#define QUIET_MS 20
#define MAX_SIDES 80

const size_t size_classes[3] = { SMALL, MEDIUM, LARGE };

struct kept {
	struct outcome outcome;
	struct kept *next;
};

static struct driven {
	struct side *side;
	bool paused;
	struct kept *oldest, **end;
} driven[MAX_SIDES];
static size_t side_count;
static const char *under_test;

static struct driven *driven_of(struct side *side)
{
	for (size_t i = 0; i < side_count; i++)
		if (driven[i].side == side)
			return &driven[i];
	FAIL("not a side of open_rdm");
}

void admit_stock(void)
{
	under_test = text("%s", provider_name());
	setenv("FI_PROVIDER", "verbs,rustverbs", 1);
	/* Stock needs the smaller universe to fit its CQ on Soft-RoCE. */
	setenv("FI_UNIVERSE_SIZE", "16", 1);
}

struct side *open_rdm_on_port(int port, const struct opts *given)
{
	struct opts opts = *given;
	struct fi_info *info;

	opts.provider = opts.provider ?: under_test;
	opts.format = opts.format ?: FI_CQ_FORMAT_TAGGED;
	opts.caps |= FI_TAGGED | FI_RMA;
	opts.tune = NULL;
	struct fi_info *hints = hints_for(FI_EP_RDM, &opts);

	hints->mode = opts.mode;
	hints->domain_attr->mr_mode &= ~FI_MR_LOCAL;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	if (given->tune)
		given->tune(hints);
	OK(fi_getinfo(opts.version ?: API_VERSION, opts.ipv6 ? test_addr6() : test_addr(),
		      port ? text("%d", port) : NULL, FI_SOURCE, hints, &info));
	CHECK_STR(own_info(info)->fabric_attr->prov_name, opts.provider ?: provider_name());
	struct side *side = open_side_on(info, &opts);

	enabled_ep(side, info, side);
	CHECK(side_count < MAX_SIDES);
	driven[side_count] = (struct driven){ side, .end = &driven[side_count].oldest };
	side_count++;
	return side;
}

struct side *open_rdm(const struct opts *opts)
{
	return open_rdm_on_port(0, opts);
}

void close_rdm(struct side *side)
{
	CLOSE(side->ep);
	side->ep = NULL;
}

fi_addr_t learn(struct side *side, struct side *other)
{
	return insert(side, name_of(&other->ep->fid));
}

struct pair acquaint(struct side *a, struct side *b)
{
	a->peer = learn(a, b);
	b->peer = learn(b, a);
	return (struct pair){ a, b };
}

struct pair rdm_pair(const struct opts *opts)
{
	struct side *a = open_rdm(opts);

	return acquaint(a, open_rdm(opts));
}

struct pair connected_pair(const struct opts *opts)
{
	struct pair p = rdm_pair(opts);

	pass(p.a, p.b, 1);
	pass(p.b, p.a, 1);
	return p;
}

struct side *rdm_with(struct peer other, const struct opts *opts)
{
	struct side *side = open_rdm(opts);
	struct name name = name_of(&side->ep->fid);

	tell(other, &name, sizeof(name));
	hear(other, &name, sizeof(name));
	side->peer = insert(side, name);
	return side;
}

static bool read_outcome(struct side *side, struct fid_cq *cq, struct outcome *outcome)
{
	struct fi_cq_err_entry *entry = &outcome->entry;

	*outcome = (struct outcome){ .source = FI_ADDR_NOTAVAIL };
	ssize_t result = side->info->caps & FI_SOURCE ? fi_cq_readfrom(cq, entry, 1, &outcome->source) :
							fi_cq_read(cq, entry, 1);

	if (result == -FI_EAGAIN)
		return false;
	if (result == -FI_EAVAIL) {
		result = fi_cq_readerr(cq, entry, 0);
		CHECK_GE(entry->err, 1);
	}
	CHECK_EQ(result, 1);
	if (entry->err == FI_EADDRNOTAVAIL) {
		CHECK_LE(outcome->stranger.len = entry->err_data_size, sizeof(outcome->stranger.bytes));
		memcpy(outcome->stranger.bytes, entry->err_data, entry->err_data_size);
	}
	return true;
}

static void drain(struct driven *one, struct fid_cq *cq)
{
	for (struct outcome outcome; read_outcome(one->side, cq, &outcome);) {
		CHECK(*one->end = malloc(sizeof(struct kept)));
		**one->end = (struct kept){ outcome, NULL };
		one->end = &(*one->end)->next;
	}
}

void turn(void)
{
	for (struct driven *one = driven; one < driven + side_count; one++) {
		if (one->paused)
			continue;
		drain(one, one->side->txcq);
		drain(one, one->side->rxcq);
	}
}

void turn_for(int ms)
{
	for (int64_t until = now_ms() + ms; turn(), keep_waiting(until);)
		continue;
}

void pause_side(struct side *side)
{
	driven_of(side)->paused = true;
}

void resume_side(struct side *side)
{
	driven_of(side)->paused = false;
}

void meet_turning(struct peer other)
{
	char token = '.';

	tell(other, &token, 1);
	/* The case's timeout bounds this wait. */
	while (!poll(&(struct pollfd){ other.fd, POLLIN, 0 }, 1, 0))
		turn_for(1);
	hear(other, &token, 1);
}

static struct kept **find(struct driven *one, void *context)
{
	struct kept **at = &one->oldest;

	while (*at && (*at)->outcome.entry.op_context != context)
		at = &(*at)->next;
	return at;
}

bool has_outcome(struct side *side, void *context)
{
	return *find(driven_of(side), context);
}

static void show_kept(void)
{
	for (size_t i = 0; i < side_count; i++) {
		struct kept *kept = driven[i].oldest;

		for (int shown = 0; kept && shown < 8; kept = kept->next, shown++) {
			struct fi_cq_err_entry *entry = &kept->outcome.entry;

			note("side %zu holds context %p, flags %#lx, len %zu, tag %#lx: %s", i,
			     entry->op_context, entry->flags, entry->len, entry->tag, fi_strerror(entry->err));
		}
	}
}

struct outcome outcome_of(struct side *side, void *context)
{
	struct driven *one = driven_of(side);

	for (int64_t deadline = now_ms() + PATIENCE_MS; !has_outcome(side, context);) {
		turn();
		if (has_outcome(side, context) || keep_waiting(deadline))
			continue;
		show_kept();
		FAIL("side %td never got an entry for context %p", one - driven, context);
	}
	struct kept **at = find(one, context), *kept = *at;
	struct outcome outcome = kept->outcome;

	if (!(*at = kept->next))
		one->end = at;
	free(kept);
	return outcome;
}

struct outcome failed_with(struct side *side, void *context, int err)
{
	struct outcome outcome = outcome_of(side, context);

	CHECK_EQ(-outcome.entry.err, -err);
	return outcome;
}

struct outcome succeeded(struct side *side, void *context)
{
	return failed_with(side, context, 0);
}

struct outcome failed(struct side *side, void *context)
{
	struct outcome outcome = outcome_of(side, context);

	CHECK_NE(outcome.entry.err, 0);
	return outcome;
}

void forget_outcomes(struct side *side)
{
	for (struct driven *one = driven_of(side); one->oldest;)
		outcome_of(side, one->oldest->outcome.entry.op_context);
}

void expect_quiet(void)
{
	turn_for(QUIET_MS);
	show_kept();
	for (size_t i = 0; i < side_count; i++)
		CHECK(!driven[i].oldest);
}
