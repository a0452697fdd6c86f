/*
 * What the registration cache keeps, what a hit costs and grants, and its settings.
 * HEAVY keeps these from valgrind, which has no userfaultfd.
 */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "process.h"
#include "regions.h"

/* The flag with which rxm and rxd register their own buffers. */
#define NO_CACHE (1ULL << 60)

/* From now on, this thread's calls of one system call end one way, and all others the other. */
static void filter_calls(int number, uint32_t that_one, uint32_t the_others)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, that_one),
		BPF_STMT(BPF_RET | BPF_K, the_others),
	};
	struct sock_fprog program = { COUNT(rules), rules };

	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

TEST(cache_hit_makes_no_system_call, .tags = HEAVY)
{
	struct side *side = open_side(FI_EP_MSG, RMA);
	void *buf = map(LEN);
	uint64_t key = key_of(side, buf, LEN, FI_REMOTE_READ);

	filter_calls(SYS_exit_group, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS);
	for (int i = 0; i < 1000; i++)
		CHECK_EQ(key_of(side, buf, LEN, FI_REMOTE_READ), key);
	_exit(0);
}

static void *register_again(void *side)
{
	uint8_t *buf = ((struct side *)side)->buf;
	uint64_t key = key_of(side, buf, LEN, FI_SEND);

	CHECK_EQ(key_of(side, buf, LEN, FI_SEND), key);
	return NULL;
}

TEST(cache_hits_in_a_program_with_threads, .tags = HEAVY)
{
	join_thread(start_thread(register_again, open_side(FI_EP_MSG, RMA)));
}

TEST(cache_hit_is_a_handle_of_its_own, .tags = HEAVY)
{
	struct pair p = msg_pair(RMA);
	void *buf = map(LEN);
	struct fid_mr *mr[2];

	for (size_t i = 0; i < COUNT(mr); i++)
		OK(fi_mr_reg(p.b->domain, buf, LEN, FI_REMOTE_READ, 0, 0, 0, &mr[i], CTX(i)));
	CHECK_EQ(fi_mr_key(mr[0]), fi_mr_key(mr[1]));
	CHECK(mr[0]->fid.context == CTX(0) && mr[1]->fid.context == CTX(1));
	CHECK_NE(key_of(p.a, buf, LEN, FI_REMOTE_READ), fi_mr_key(mr[0]));
	OK(fi_close(&mr[0]->fid));
	fill(buf, LEN, 1);
	check_read(p, buf, fi_mr_key(mr[1]), 1);
	OK(fi_close(&mr[1]->fid));
}

TEST(cache_hit_grants_no_wider_rights)
{
	struct pair p = msg_pair(RMA);
	void *buf = map(LEN);

	key_of(p.b, buf, LEN, FI_SEND | FI_REMOTE_READ);
	check_denied(p, FI_READ, buf, 8, fi_mr_key(register_memory(p.b, buf, LEN, FI_SEND)));
}

TEST(cache_hit_grants_no_wider_range)
{
	struct pair p = msg_pair(RMA);
	void *buf = map(LEN);

	key_of(p.b, buf, LEN, FI_REMOTE_READ);
	check_denied(p, FI_READ, buf, 101, fi_mr_key(register_memory(p.b, buf, 100, FI_REMOTE_READ)));
}

TEST(cache_leaves_no_closed_region_writable)
{
	struct pair p = msg_pair(RMA);
	void *buf = map(LEN);

	fill(buf, LEN, 1);
	check_denied(p, FI_WRITE, buf, 8, key_of(p.b, buf, LEN, FI_REMOTE_READ | FI_REMOTE_WRITE));
	CHECK_FILLED(buf, LEN, 1);
}

TEST(cache_honours_the_no_cache_flag)
{
	struct pair p = msg_pair(RMA);
	void *buf = map(LEN);
	uint64_t cached = key_of(p.b, buf, LEN, FI_REMOTE_READ);
	struct fid_mr *mr;

	OK(fi_mr_reg(p.b->domain, buf, LEN, FI_REMOTE_READ, 0, 0, NO_CACHE, &mr, NULL));
	uint64_t key = fi_mr_key(mr);

	OK(fi_close(&mr->fid));
	CHECK_NE(key, cached);
	check_denied(p, FI_READ, buf, 8, key);
}

static void runs_uncached(void)
{
	struct pair p = msg_pair(RMA);
	void *buf = map(LEN);
	uint64_t key = use(p, buf);

	CHECK_NE(use(p, buf), key);
	check_denied(p, FI_READ, buf, 8, key);
}

TEST(cache_is_off_with_its_monitor_disabled, .env = { "FI_MR_CACHE_MONITOR=disabled" })
{
	runs_uncached();
}

TEST(cache_is_off_with_a_count_of_zero, .env = { "FI_MR_CACHE_MAX_COUNT=0" })
{
	runs_uncached();
}

TEST(cache_is_off_and_says_so_without_userfaultfd, .tags = HEAVY)
{
	filter_calls(SYS_userfaultfd, SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_ALLOW);
	runs_uncached();
	CHECK_EQ(LOG_LINES("uncached", "userfaultfd", "not permitted"), 1);
}

static void holds_two_regions(void)
{
	struct pair p = msg_pair(RMA);
	uint8_t *buf[] = { map(LEN), map(LEN), map(LEN) };
	struct fid_mr *open = register_memory(p.b, buf[0], LEN, FI_REMOTE_READ);
	uint64_t second = key_of(p.b, buf[1], LEN, FI_REMOTE_READ);

	CHECK_EQ(key_of(p.b, buf[0], LEN, FI_REMOTE_READ), fi_mr_key(open));
	uint64_t third = key_of(p.b, buf[2], LEN, FI_REMOTE_READ);

	CHECK_EQ(key_of(p.b, buf[2], LEN, FI_REMOTE_READ), third);
	CHECK_NE(key_of(p.b, buf[1], LEN, FI_REMOTE_READ), second);
	/* That pushed out the first, which its open handle must not feel. */
	CHECK_NE(key_of(p.b, buf[0], LEN, FI_REMOTE_READ), fi_mr_key(open));
	fill(buf[0], LEN, 1);
	check_read(p, buf[0], fi_mr_key(open), 1);
	check_denied(p, FI_READ, buf[1], 8, second);
}

TEST(cache_keeps_to_its_count, .tags = HEAVY, .env = { "FI_MR_CACHE_MAX_COUNT=2" })
{
	holds_two_regions();
}

TEST(cache_keeps_to_its_size, .tags = HEAVY, .env = { "FI_MR_CACHE_MAX_SIZE=150000" })
{
	holds_two_regions();
}

TEST(cache_gives_way_at_the_memlock_limit, .tags = RXE)
{
	enum { LIMIT = 16 * LEN };

	become_nobody(LIMIT);
	struct side *side = open_side(FI_EP_MSG, RMA);
	uint8_t *memory = map(LIMIT);
	uint64_t key = key_of(side, memory, 7 * LEN, FI_SEND);

	CHECK_EQ(key_of(side, memory, 7 * LEN, FI_SEND), key);
	key_of(side, memory, 12 * LEN, FI_RECV);
	CHECK_EQ(LOG_LINES("memlock"), 0);
}

TEST(cache_monitor_ends_with_the_last_domain, .tags = HEAVY)
{
	void *buf = map(LEN);

	for (int round = 0; round < 2; round++) {
		CHECK_EQ(thread_named("rustverbs-mr"), 0);
		key_of(open_side(FI_EP_MSG, RMA), buf, LEN, FI_SEND);
		check_takes_no_signal(thread_named("rustverbs-mr"));
		close_all();
		map_at(buf, LEN);
		EVENTUALLY(!thread_named("rustverbs-mr"));
	}
}

TEST(cache_lets_go_of_unmapped_memory_at_any_registration, .tags = SIM | HEAVY)
{
	struct side *side = open_side(FI_EP_MSG, RMA);
	uint64_t before = simnic()->live(SIMNIC_MR);
	void *buf = map(LEN);

	key_of(side, buf, LEN, FI_SEND);
	CHECK_EQ(simnic()->live(SIMNIC_MR), before + 1);
	key_of(side, map_at(buf, LEN), LEN, FI_REMOTE_WRITE);
	CHECK_EQ(simnic()->live(SIMNIC_MR), before);
}
