/* Datagram multicast through fi_join, and waiting on datagram CQs. */
#include <poll.h>

#include "traffic.h"

/* Cases run side by side, so each has a group of its own. */
static struct side *open_member(const char *group, const struct opts *opts)
{
	struct side *side = open_side_on(get_info(hints_for(FI_EP_DGRAM, opts), group, "9228", 0), opts);

	OK(fi_ep_bind(bound_ep(side, side->info, NULL), &side->eq->fid, 0));
	OK(fi_enable(side->ep));
	return side;
}

static struct fid_mc *join_group(struct side *side, uint64_t flags)
{
	struct fi_eq_entry entry;
	struct fid_mc *mc;
	uint32_t event;

	OK(fi_join(side->ep, side->info->dest_addr, flags, &mc, CTX(9)));
	OWN(mc);
	CHECK_EQ(fi_eq_sread(side->eq, &event, &entry, sizeof(entry), PATIENCE_MS, 0), sizeof(entry));
	CHECK_EQ(event, FI_JOIN_COMPLETE);
	CHECK_EQ(entry.fid, &mc->fid);
	CHECK_EQ(entry.context, CTX(9));
	side->peer = fi_mc_addr(mc);
	return mc;
}

static void announce(struct side *side, unsigned seed)
{
	fill(side->buf, 500, seed);
	OK(send_with(side, 0, 500, CTX(1), FI_MULTICAST));
	expect_completion(side->txcq, CTX(1));
}

static void expect_announcement(struct side *side, unsigned seed)
{
	CHECK_EQ(expect_completion(side->rxcq, CTX(2)).len, 500);
	CHECK_FILLED(side->buf + 1024, 500, seed);
	post_recv(side, 1024, 1024, CTX(2));
}

#define MEMBER(...) OPTS(.caps = FI_MULTICAST, __VA_ARGS__)

TEST(multicast_reaches_members_until_they_leave, .tags = HEAVY, .needs = DEV_MULTICAST)
{
	struct side *sender = open_member("239.1.2.3", MEMBER());
	struct side *members[] = { open_member("239.1.2.3", MEMBER()), open_member("239.1.2.3", MEMBER()) };
	struct side *outsider = open_member("239.1.2.4", MEMBER());
	struct fid_mc *leaving = join_group(members[0], 0);

	join_group(members[1], FI_RECV);
	join_group(sender, FI_SEND);
	join_group(outsider, 0);
	for (struct side **side = (struct side *[]){ sender, members[0], members[1], outsider, NULL }; *side; side++)
		post_recv(*side, 1024, 1024, CTX(2));
	announce(sender, 1);
	expect_announcement(members[0], 1);
	expect_announcement(members[1], 1);

	CHECK_EQ(fi_close(&members[0]->ep->fid), -FI_EBUSY);
	CLOSE(leaving);
	announce(sender, 2);
	expect_announcement(members[1], 2);
	expect_no_completion(members[0]->rxcq);
	expect_no_completion(outsider->rxcq);
	expect_no_completion(sender->rxcq);
	CHECK_EQ(send_with(members[0], 0, 8, CTX(1), FI_MULTICAST), -FI_EINVAL);

	join_group(members[0], 0);
	announce(sender, 3);
	expect_announcement(members[0], 3);
}

TEST(multicast_join_is_refused_or_abandoned_cleanly, .tags = HEAVY, .needs = DEV_MULTICAST)
{
	struct side *member = open_member("239.1.2.5", MEMBER()), *no_eq = open_dgram(MEMBER());
	struct fid_mc *mc;

	CHECK_EQ(fi_join(no_eq->ep, member->info->dest_addr, 0, &mc, NULL), -FI_ENOEQ);
	CHECK_EQ(fi_join(member->ep, name_of(&no_eq->ep->fid).bytes, 0, &mc, NULL), -FI_EINVAL);
	OK(fi_join(member->ep, member->info->dest_addr, 0, &mc, NULL));
	OK(fi_close(&mc->fid));
	/* An event would name the group that has just been closed. */
	expect_no_event(member->eq);
}

TEST(multicast_between_guests, .tags = PAIR, .needs = DEV_MULTICAST)
{
	struct side *side = open_member("239.1.2.6", MEMBER(.tx_flags = FI_MULTICAST));

	join_group(side, role == SERVER ? FI_RECV : FI_SEND);
	post_recv(side, 1024, 1024, CTX(2));
	meet(other_guest);
	if (role == SERVER) {
		expect_announcement(side, 1);
	} else {
		fill(side->buf, 500, 1);
		post_send(side, 0, 500, CTX(1));
		expect_completion(side->txcq, CTX(1));
	}
}

static void *send_later(void *side)
{
	sleep_ms(50);
	post_send(side, 0, 8, CTX(2));
	return NULL;
}

TEST(dgram_cq_has_wait_objects)
{
	struct pair p = dgram_pair(OPTS(.wait = FI_WAIT_FD));
	struct fid *fid = &p.b->rxcq->fid;
	struct pollfd wait = { .events = POLLIN };
	struct fi_cq_data_entry entry;
	pthread_t thread;

	OK(fi_control(fid, FI_GETWAIT, &wait.fd));
	for (int by_poll = 0; by_poll < 2; by_poll++) {
		post_recv(p.b, 0, 64, CTX(1));
		CHECK_EQ(fi_cq_sread(p.b->rxcq, &entry, 1, NULL, 10), -FI_EAGAIN);
		OK(fi_trywait(p.b->fabric, &fid, 1));
		thread = start_thread(send_later, p.a);
		if (by_poll)
			CHECK_EQ(poll(&wait, 1, PATIENCE_MS), 1);
		CHECK_EQ(fi_cq_sread(p.b->rxcq, &entry, 1, NULL, by_poll ? 0 : PATIENCE_MS), 1);
		CHECK_EQ(entry.op_context, CTX(1));
		join_thread(thread);
	}
}

TEST(multicast_follows_the_endpoint_s_directions, .needs = DEV_MULTICAST)
{
	struct side *side = open_member("239.1.2.99", OPTS(.caps = FI_MULTICAST | FI_RECV));
	struct fid_mc *mc;

	CHECK_EQ(fi_join(side->ep, side->info->dest_addr, FI_SEND, &mc, NULL), -FI_EINVAL);
	join_group(side, 0);
}
