/* What endpoints, idle peers and messages take: memory, system calls and bytes on the wire. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "heap.h"
#include "rdm/impostor.h"

static int64_t resident(void)
{
	FILE *statm = fopen("/proc/self/statm", "r");
	long pages;

	CHECK_EQ(fscanf(statm, "%*d %ld", &pages), 1);
	fclose(statm);
	return pages * getpagesize();
}

/* The simulated NIC pins nothing, so what is allocated and not yet touched counts as well. */
static int64_t footprint(void)
{
	return on_sim() ? heap().bytes - (int64_t)simnic()->heap_bytes() : resident();
}

static void check_growth(int64_t (*measure)(void), int64_t before, int count, size_t most_each)
{
	int64_t each = (measure() - before) / count;

	note("%ld bytes each", each);
	CHECK_LE(each, most_each);
}

RDM_TEST(unexpected_messages_take_their_own_size, .tags = HEAVY)
{
	enum { MESSAGES = 4000 };
	struct pair p = connected_pair(DEFAULTS);
	int64_t before = footprint(), before_resident = resident();

	for (uint64_t i = 0; i < MESSAGES; i++) {
		POSTED(fi_tinject(p.a->ep, &i, sizeof(i), p.a->peer, i));
		if (i % 16 == 0)
			turn();
	}
	await_unexpected(p.b, MESSAGES - 1, 0, NULL);
	check_growth(footprint, before, 1, 4 * MIB);
	check_growth(resident, before_resident, 1, 4 * MIB);
}

RDM_TEST(idle_peers_are_small, .tags = HEAVY)
{
	enum { SIDES = 10 };
	struct side *sides[SIDES];
	int ends = 0;

	/* Each has one peer already, so that what comes once is not counted. */
	for (int i = 0; i < SIDES; i += 2) {
		struct pair p = connected_pair(DEFAULTS);

		sides[i] = p.a;
		sides[i + 1] = p.b;
	}
	int64_t before = footprint();

	for (int i = 0; i < SIDES; i++) {
		for (int j = (i | 1) + 1; j < SIDES; j++, ends += 2) {
			acquaint(sides[i], sides[j]);
			pass(sides[i], sides[j], 8);
			pass(sides[j], sides[i], 8);
		}
	}
	check_growth(footprint, before, ends, (device_has(DEV_SHARED_RECEIVES | DEV_RNR_RETRY) ? 64 : 256) * KIB);
}

/* OpenSHMEM and Chapel open one for each thread. */
RDM_TEST(thirty_two_idle_endpoints_on_one_av, .tags = HEAVY)
{
	struct pair p = connected_pair(DEFAULTS);
	int64_t before = footprint();
	struct fid_ep *eps[32];

	EACH(ep, eps)
		*ep = enabled_ep(p.a, p.a->info, NULL);
	check_growth(footprint, before, 1, 32 * MIB);
	EACH(ep, eps) {
		POSTED(fi_tsend(*ep, filled(8, ep - eps), 8, NULL, p.a->peer, 0, ep));
		succeeded(p.a, ep);
		received(p.b, RECV(p.b, blank(8), 8), 8, ep - eps);
	}
}

static void read_count(struct pair p, struct fid_cq *cq, int count)
{
	struct fi_cq_tagged_entry entry;

	for (int tries = 0; count; count -= fi_cq_read(cq, &entry, 1) == 1) {
		CHECK_LE(++tries, 1000);
		fi_cq_read(p.a->rxcq, NULL, 0);
		fi_cq_read(p.b->txcq, NULL, 0);
	}
}

/* A window that is posted for, and one that is unexpected. */
static void steady_round(struct pair p, uint64_t round)
{
	enum { WINDOW = 32 };

	for (int unexpected = 0; unexpected < 2; unexpected++) {
		for (int step = 0; step < 2; step++) {
			for (uint64_t tag = round * WINDOW; tag < (round + 1) * WINDOW; tag++) {
				if (step == unexpected)
					OK(fi_trecv(p.b->ep, p.b->buf, 64, NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
				else
					OK(fi_tsend(p.a->ep, p.a->buf, 8 + tag % 32, NULL, p.a->peer, tag, NULL));
			}
			if (step != unexpected)
				read_count(p, p.a->txcq, WINDOW);
		}
		read_count(p, p.b->rxcq, WINDOW);
	}
}

/* From here on, any call of this thread's but write and exit ends the process with SIGSYS. */
static void forbid_system_calls(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_write, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ COUNT(rules), rules }));
}

RDM_TEST(steady_state_allocates_nothing_and_makes_no_system_call, .tags = SIM | HEAVY)
{
	struct pair p = connected_pair(DEFAULTS);
	const struct simnic *nic = simnic();

	for (int round = 0; round < 100; round++)
		steady_round(p, round);
	expect_quiet();
	int64_t before = heap().allocations - nic->allocations();

	forbid_system_calls();
	for (int round = 100; round < 200; round++)
		steady_round(p, round);
	CHECK_EQ(heap().allocations - nic->allocations(), before);
	_exit(0);
}

static void count_rma(struct side *side, struct fid_ep *ep)
{
	OK(fi_ep_bind(ep, &open_cntr(side, FI_WAIT_NONE)->fid, FI_READ | FI_WRITE));
}

/*
 * MPICH's set-up. Nothing shows an inject's success, so nobody needs word of its delivery.
 * On other devices, credits would be counted among the packets.
 */
RDM_TEST(inject_is_one_packet_beside_a_counter_of_rma, .tags = SIM, .needs = DEV_SHARED_RECEIVES | DEV_RNR_RETRY)
{
	enum { MESSAGES = 20 };
	struct pair p = connected_pair(OPTS(.tx_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE, .before_enable = count_rma));

	expect_quiet();
	uint64_t before = simnic()->calls(SIMNIC_ibv_post_send);

	for (int i = 0; i < MESSAGES; i++) {
		OK(fi_tinject(p.a->ep, filled(8, i), 8, p.a->peer, 0));
		received(p.b, RECV(p.b, blank(8), 8), 8, i);
	}
	CHECK_EQ(simnic()->calls(SIMNIC_ibv_post_send) - before, MESSAGES);
}

RDM_TEST(header_is_short_between_native_peers_only)
{
	struct pair p = rdm_pair(DEFAULTS);
	struct impostor *as_stock = dial_as_stock(p.a);
	fi_addr_t to = insert(p.a, as_stock->name);
	uint8_t *packet = blank(PACKET_SIZE);
	struct relay relay;
	size_t len;

	POSTED(fi_tinjectdata(p.a->ep, "payload", 8, 1, to, ~0ULL));
	TURN_UNTIL(len = listen_once(as_stock, packet));
	CHECK_EQ(len, 64 + 8);

	struct side *listener = open_impostors_listener();

	POSTED(fi_tinjectdata(p.a->ep, "payload", 8, 1, insert(p.a, name_of(&listener->pep->fid)), ~0ULL));
	relay = stand_between(listener, p.b);
	TURN_UNTIL(len = listen_once(relay.near_dialler, packet));
	CHECK(memmem(packet, len, "payload", 8));
	CHECK_LE(len, 24 + 8);
}
