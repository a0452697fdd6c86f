/* A closed region is gone: it leaves no key, pin, watch, mapping or thread behind. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include "regions.h"

static void denies_after_close(uint64_t access, uint64_t op)
{
	struct pair p = msg_pair(RMA);
	void *buf = map(LEN);
	uint64_t key = key_of(p.b, buf, LEN, access);

	fill(buf, LEN, 1);
	fill(p.a->buf, LEN, 2);
	check_denied(p, op, buf, 64, key);
	CHECK_FILLED(buf, LEN, 1);
	CHECK_FILLED(p.a->buf, LEN, 2);
}

TEST(mr_closed_is_out_of_a_peers_reach)
{
	denies_after_close(FI_REMOTE_READ, FI_READ);
	denies_after_close(FI_REMOTE_READ | FI_REMOTE_WRITE, FI_READ);
	denies_after_close(FI_REMOTE_WRITE, FI_WRITE);
}

TEST(mr_close_reports_a_failed_deregistration, .tags = SIM)
{
	struct side *side = open_side(FI_EP_MSG, RMA);
	uint64_t before = simnic()->live(SIMNIC_MR);
	int errors[] = { EBUSY, EIO };

	for (size_t i = 0; i < COUNT(errors); i++) {
		struct fid_mr *mr = register_memory(side, side->buf, LEN, ANY_ACCESS);

		simnic()->fail_nth(SIMNIC_ibv_dereg_mr, 1, errors[i]);
		CHECK_EQ(fi_close(&mr->fid), -errors[i]);
		CHECK_EQ(simnic()->live(SIMNIC_MR), before + 1);
		CLOSE(mr);
		CHECK_EQ(simnic()->live(SIMNIC_MR), before);
	}
	CHECK_EQ(LOG_LINES("cannot deregister", "stays open"), COUNT(errors));
}

static void lay_shared_memory_over(void *buf)
{
	int id = shmget(IPC_PRIVATE, LEN, 0600);

	CHECK_EQ(shmat(id, buf, SHM_REMAP), buf);
	OK(shmctl(id, IPC_RMID, NULL));
}

static void lay_a_mapping_over(void *buf)
{
	map_at(buf, LEN);
}

static void discard(void *buf)
{
	OK(madvise(buf, LEN, MADV_DONTNEED));
}

/* A kernel device pins pages, so there a registration that was kept carries the old bytes. */
TEST(mr_anew_has_the_pages_that_are_there_now)
{
	void (*changes[])(void *) = { lay_shared_memory_over, lay_a_mapping_over, discard };
	struct pair p = msg_pair(RMA);

	for (size_t i = 0; i < COUNT(changes); i++) {
		void *buf = map(LEN);
		uint64_t key = use(p, buf);

		changes[i](buf);
		CHECK_NE(use(p, buf), key);
	}
}

static void without_descriptors(struct fi_info *hints)
{
	hints->domain_attr->mr_mode &= ~FI_MR_LOCAL;
}

static bool has_completed(struct side *side, struct side *other)
{
	fi_cq_read(other->txcq, NULL, 0);
	return fi_cq_read(side->txcq, &(struct fi_cq_data_entry){ 0 }, 1) == 1;
}

/* rxm registers the buffer of each large message by itself. */
TEST(mr_under_rxm_sends_the_pages_that_are_there_now, .tags = HEAVY)
{
	enum { LARGE = 4 * LEN };
	struct opts opts = { .provider = "rustverbs;ofi_rxm", .one_cq = true, .buf_size = LARGE,
			     .tune = without_descriptors };
	struct fi_info *info = get_info(hints_for(FI_EP_RDM, &opts), test_addr(), NULL, FI_SOURCE);
	struct side *a = open_side_on(info, &opts), *b = open_side_on(info, &opts);
	void *buf = map(LARGE);

	enabled_ep(a, info, NULL);
	a->peer = insert(a, name_of(&enabled_ep(b, info, NULL)->fid));
	for (unsigned seed = 1; seed <= 2; seed++) {
		fill(buf, LARGE, seed);
		post_recv(b, 0, LARGE, CTX(1));
		POST((has_completed(a, b), fi_send(a->ep, buf, LARGE, NULL, a->peer, CTX(2))));
		EVENTUALLY(has_completed(b, a));
		EVENTUALLY(has_completed(a, b));
		CHECK_FILLED(b->buf, LARGE, seed);
		lay_shared_memory_over(buf);
	}
}

/* HEAVY keeps it from valgrind, which has no userfaultfd. */
TEST(mr_closed_can_be_watched_by_the_program, .tags = HEAVY | RXE)
{
	void *buf = map(LEN);
	struct uffdio_register watch = { { (uintptr_t)buf, LEN }, .mode = UFFDIO_REGISTER_MODE_MISSING };
	int fd = syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);

	key_of(open_side(FI_EP_MSG, RMA), buf, LEN, FI_SEND);
	OK(ioctl(fd, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }));
	OK(ioctl(fd, UFFDIO_REGISTER, &watch));
	close(fd);
}

static long mappings(void)
{
	return shell("wc -l </proc/%d/maps", getpid());
}

/* The kernel joins neighbouring mappings unless something marks one of them. */
TEST(mr_of_fresh_buffers_adds_no_mappings, .tags = HEAVY)
{
	enum { BUFFERS = 200 };
	struct side *side = open_side(FI_EP_MSG, RMA);
	long before = mappings();

	for (int i = 0; i < BUFFERS; i++)
		key_of(side, memset(map(LEN), 1, LEN), LEN, FI_REMOTE_READ);
	CHECK_LE(mappings() - before, BUFFERS / 10);
}

TEST(mr_closed_leaves_its_mapping_free_to_grow_and_move, .tags = HEAVY)
{
	struct side *side = open_side(FI_EP_MSG, RMA);
	uint8_t *buf = (uint8_t *)map(4 * LEN) + LEN;

	OK(munmap(buf - LEN, LEN) || munmap(buf + LEN, 2 * LEN));
	key_of(side, buf, LEN, FI_SEND);
	map_at(buf + LEN, LEN);
	CHECK_NE(mremap(buf, 2 * LEN, 64 * LEN, MREMAP_MAYMOVE), MAP_FAILED);
}

TEST(mr_starts_no_thread, .tags = HEAVY)
{
	struct side *side = open_side(FI_EP_MSG, RMA);

	key_of(side, map(LEN), LEN, FI_SEND);
	CHECK_EQ(shell("grep -l rustverbs /proc/%d/task/*/comm | wc -l", getpid()), 0);
}

static long pinned_kib(void)
{
	return shell("awk '/^VmPin/ { print $2 }' /proc/%d/status", getpid());
}

static bool constructed;

/* What the constructor of programs/libconstructor.c calls, while the loader holds its lock. */
void called_by_constructor(void)
{
	use(msg_pair(RMA), map(LEN));
	constructed = true;
}

TEST(mr_in_the_constructor_of_a_plugin, .tags = HEAVY)
{
	char path[4096] = "";

	CHECK_GE(readlink("/proc/self/exe", path, sizeof(path) - 32), 1);
	strcpy(strrchr(path, '/'), "/libconstructor.so");
	CHECK(dlopen(path, RTLD_NOW));
	CHECK(constructed);
}

TEST(mr_closed_pins_nothing, .tags = RXE)
{
	struct side *side = open_side(FI_EP_MSG, RMA);
	long before = pinned_kib();
	struct fid_mr *mr = register_memory(side, map(8 * LEN), 8 * LEN, FI_SEND);

	CHECK_GE(pinned_kib(), before + 8 * LEN / 1024);
	CLOSE(mr);
	CHECK_EQ(pinned_kib(), before);
}
