/*
 * The registration cache follows every change of the pages behind an address. Soft-RoCE pins
 * pages, so there a stale entry shows as wrong data; on every rig it shows as an old key.
 * HEAVY keeps these from valgrind, which has no userfaultfd.
 */
#include <fcntl.h>
#include <malloc.h>
#include <sched.h>

#include "process.h"
#include "regions.h"

/* Uses the buffer twice, which shows that it is cached. */
static uint64_t cached(struct pair p, void *buf)
{
	uint64_t key = use(p, buf);

	CHECK_EQ(use(p, buf), key);
	return key;
}

/* The buffer is the middle of a larger mapping, so nothing else moves in while it is unmapped. */
static void notices(void (*change)(uint8_t *buf))
{
	struct pair p = msg_pair(RMA);
	uint8_t *buf = (uint8_t *)map(3 * LEN) + LEN;
	uint64_t neighbour = cached(p, buf + LEN);

	for (int round = 0; round < 5; round++) {
		uint64_t key = cached(p, buf);

		change(buf);
		CHECK_NE(use(p, buf), key);
	}
	CHECK_EQ(use(p, buf + LEN), neighbour);
}

#define NOTICES(id)                                               \
	static void id(uint8_t *buf);                             \
	TEST(cache_notices_##id, .tags = HEAVY) { notices(id); } \
	static void id(uint8_t *buf)

NOTICES(munmap_and_remap)
{
	OK(munmap(buf, LEN));
	map_at(buf, LEN);
}

NOTICES(a_mapping_laid_over)
{
	map_at(buf, LEN);
}

NOTICES(the_last_page_replaced)
{
	map_at(buf + LEN - getpagesize(), getpagesize());
}

NOTICES(mremap_away)
{
	CHECK_NE(mremap(buf, LEN, LEN, MREMAP_MAYMOVE | MREMAP_FIXED, map(LEN)), MAP_FAILED);
	map_at(buf, LEN);
}

NOTICES(mremap_onto_it)
{
	CHECK_EQ(mremap(map(LEN), LEN, LEN, MREMAP_MAYMOVE | MREMAP_FIXED, buf), buf);
}

NOTICES(mremap_that_leaves_it_mapped)
{
	CHECK_NE(mremap(buf, LEN, LEN, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL), MAP_FAILED);
}

NOTICES(mremap_smaller_and_back)
{
	CHECK_EQ(mremap(buf, LEN, getpagesize(), 0), buf);
	CHECK_EQ(mremap(buf, getpagesize(), LEN, 0), buf);
}

NOTICES(madvise_dontneed)
{
	OK(madvise(buf, LEN, MADV_DONTNEED));
}

NOTICES(madvise_free)
{
	OK(madvise(buf, LEN, MADV_FREE));
}

/* More separate changes than the monitor has room to list. */
TEST(cache_notices_one_change_among_many, .tags = HEAVY)
{
	struct pair p = msg_pair(RMA);
	uint8_t *memory = map(400 * LEN), *buf = memory + 200 * LEN;
	uint64_t key = cached(p, buf);

	for (size_t i = 0; i < 400; i += 2)
		OK(madvise(memory + i * LEN, LEN, MADV_DONTNEED));
	CHECK_NE(use(p, buf), key);
}

TEST(cache_leaves_a_mapping_in_one_piece, .tags = HEAVY)
{
	struct pair p = msg_pair(RMA);
	uint8_t *memory = map(3 * LEN);

	cached(p, memory + LEN);
	CHECK_NE(memory = mremap(memory, 3 * LEN, 64 * LEN, MREMAP_MAYMOVE), MAP_FAILED);
	use(p, memory + LEN);
}

/* A trim lowers the break, or uses madvise if a block in use lies above the free one. */
static void notices_trimming(bool below_another)
{
	enum { BLOCK = 64 * LEN };
	struct pair p = msg_pair(RMA);

	CHECK(mallopt(M_MMAP_MAX, 0));
	/* What the first use allocates must not come to lie above the block. */
	cached(p, map(LEN));
	uint8_t *block = malloc(BLOCK);
	void *volatile above = below_another ? malloc(BLOCK) : NULL;
	uintptr_t buf = (uintptr_t)block + BLOCK / 2;
	uint64_t key = cached(p, (void *)buf);

	free(block);
	malloc_trim(0);
	block = malloc(BLOCK);
	CHECK(buf >= (uintptr_t)block && buf + LEN <= (uintptr_t)block + BLOCK);
	CHECK_NE(use(p, (void *)buf), key);
	free(block);
	free(above);
}

TEST(cache_notices_heap_trimming_at_the_top, .tags = HEAVY)
{
	notices_trimming(false);
}

TEST(cache_notices_heap_trimming_in_the_middle, .tags = HEAVY)
{
	notices_trimming(true);
}

TEST(cache_notices_a_large_block_freed, .tags = HEAVY)
{
	struct pair p = msg_pair(RMA);
	uint64_t last = 0;

	CHECK(mallopt(M_MMAP_THRESHOLD, LEN));
	for (int round = 0; round < 10; round++) {
		uint8_t *block = malloc(64 * LEN);
		uint64_t key = cached(p, block);

		CHECK_NE(key, last);
		last = key;
		free(block);
	}
}

/* Truncation takes a file's pages, even privately copied ones, and sends no event. */
TEST(cache_keeps_out_of_files_and_shared_memory)
{
	struct pair p = msg_pair(RMA);
	int kinds[] = { MAP_SHARED, MAP_PRIVATE };

	for (size_t i = 0; i < COUNT(kinds); i++) {
		int fd = memfd_create("buffer", 0);

		OK(ftruncate(fd, LEN));
		void *buf = mmap(NULL, LEN, PROT_READ | PROT_WRITE, kinds[i], fd, 0);
		uint64_t key = use(p, buf);

		OK(ftruncate(fd, 0) || ftruncate(fd, LEN));
		CHECK_NE(use(p, buf), key);
		close(fd);
	}
	void *shared = mmap(NULL, LEN, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int program = open("/proc/self/exe", O_RDONLY);
	void *on_disk = mmap(NULL, LEN, PROT_READ | PROT_WRITE, MAP_PRIVATE, program, 0);
	uint64_t keys[] = { use(p, shared), use(p, on_disk) };

	CHECK_NE(use(p, shared), keys[0]);
	CHECK_NE(use(p, on_disk), keys[1]);
	close(program);
}

static uint8_t *inherited;

/* Leaves by _exit: the objects that it inherited are its parent's. */
static void use_inherited_memory(struct peer parent)
{
	meet(parent);
	fill(inherited, LEN, 0);
	OK(munmap(inherited, LEN));
	struct pair own = msg_pair(RMA);
	uint64_t key = cached(own, map_at(inherited, LEN));

	map_at(inherited, LEN);
	CHECK_NE(use(own, inherited), key);
	_exit(0);
}

static void wait_for_parent(struct peer parent)
{
	fill(inherited, LEN, 0);
	meet(parent);
	_exit(0);
}

TEST(cache_is_right_in_the_parent_after_fork, .tags = HEAVY)
{
	struct pair p = msg_pair(RMA);

	cached(p, inherited = map(LEN));
	struct peer child = spawn(wait_for_parent);

	cached(p, inherited);
	/* If the child kept the descriptor, this would wait for a monitor that has gone. */
	close_all();
	OK(munmap(inherited, LEN));
	meet(child);
	join(child);
}

/* rdma-core's own state does not survive fork, so only the simulated NIC can show this. */
TEST(cache_starts_afresh_in_a_child, .tags = SIM | HEAVY)
{
	struct pair p = msg_pair(RMA);

	cached(p, inherited = map(LEN));
	struct peer child = spawn(use_inherited_memory);
	uint64_t key = cached(p, inherited);

	meet(child);
	join(child);
	CHECK_EQ(use(p, inherited), key);
}

static void *unmap(void *buf)
{
	OK(munmap(buf, LEN));
	return NULL;
}

/* Leaves the monitor only the time that nobody else wants. */
static void starve_the_monitor(void)
{
	pid_t monitor = thread_named("rustverbs-mr");
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	OK(sched_setaffinity(0, sizeof(one), &one) || sched_setaffinity(monitor, sizeof(one), &one));
	OK(sched_setscheduler(monitor, SCHED_IDLE, &(struct sched_param){ 0 }));
}

/* The address is free before the event is sent, let alone read. */
TEST(cache_notices_an_munmap_that_has_not_returned, .tags = HEAVY | ALONE)
{
	struct pair p = msg_pair(RMA);
	uint8_t *buf = (uint8_t *)map(3 * LEN) + LEN;

	cached(p, buf);
	starve_the_monitor();
	for (int round = 0; round < 20; round++) {
		uint64_t key = use(p, buf);
		pthread_t other = start_thread(unmap, buf);

		while (mmap(buf, LEN, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != buf)
			continue;
		CHECK_NE(use(p, buf), key);
		join_thread(other);
	}
}

static void *churn(void *side)
{
	for (int round = 0; round < 300; round++) {
		void *volatile block = malloc(4 * LEN);

		key_of(side, block, LEN, FI_SEND);
		free(block);
		malloc_trim(0);
	}
	return NULL;
}

static void leave(struct peer parent)
{
	(void)parent;
	_exit(0);
}

/* free() waits for the monitor with the allocator locked, and fork() wants that lock. */
TEST(cache_outlasts_threads_that_free_and_fork, .tags = HEAVY, .timeout = 120)
{
	struct pair p = msg_pair(OPTS(.caps = FI_RMA, .threading = FI_THREAD_SAFE));
	pthread_t threads[3];

	CHECK(mallopt(M_ARENA_MAX, 1));
	for (size_t i = 0; i < COUNT(threads); i++)
		threads[i] = start_thread(churn, p.b);
	for (int round = 0; round < 30; round++) {
		void *buf = map(LEN);

		use(p, buf);
		OK(munmap(buf, LEN));
		if (round % 3 == 0)
			join(spawn(leave));
	}
	for (size_t i = 0; i < COUNT(threads); i++)
		join_thread(threads[i]);
}
