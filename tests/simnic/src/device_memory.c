/* Memory such as a GPU's, which the NIC can reach and the CPU cannot, and the signs of its driver. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nic.h"

#define MAX_BLOCKS 64

/* Blocks last as long as the process. */
static struct simnic_memory blocks[MAX_BLOCKS];
static atomic_uint block_count;

struct simnic_memory device_alloc(size_t size)
{
	int fd = memfd_create("device memory", MFD_CLOEXEC);
	unsigned index = block_count++;

	if (fd < 0 || ftruncate(fd, size) || index >= MAX_BLOCKS)
		abort();
	return blocks[index] = (struct simnic_memory){
		.address = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
		.view = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0),
		.size = size,
		.fd = fd,
	};
}

static void *within(const struct simnic_memory *block, uint64_t offset, size_t length)
{
	return offset <= block->size && length <= block->size - offset ? block->view + offset : NULL;
}

void *peer_memory_view(const void *address, size_t length)
{
	void *view = NULL;

	for (unsigned i = 0; profile.peer_memory && !view && i < block_count; i++)
		view = within(&blocks[i], (uintptr_t)address - (uintptr_t)blocks[i].address, length);
	return view;
}

void *dmabuf_view(int fd, uint64_t offset, size_t length)
{
	struct stat given, known;
	void *view = NULL;

	if (fstat(fd, &given))
		return NULL;
	for (unsigned i = 0; !view && i < block_count; i++)
		if (!fstat(blocks[i].fd, &known) && known.st_ino == given.st_ino && known.st_dev == given.st_dev)
			view = within(&blocks[i], offset, length);
	return view ?: fail_null(EINVAL);
}

/* Under the peer-memory profile, the files that such a module brings seem to exist. */
static const char *redirect(const char *path)
{
	static const char *const files[] = { "/sys/module/nvidia_peermem", "/sys/kernel/mm/memory_peers" };
	/* Rust's library probes statx with a null path, which glibc declares impossible. */
	const char *volatile given = path;

	for (size_t i = 0; given && i < sizeof(files) / sizeof(*files); i++)
		if (!strncmp(path, files[i], strlen(files[i])) && profile_has("peer-memory"))
			return strstr(path, "/version") ? "/proc/version" : "/proc";
	return path;
}

int access(const char *path, int mode)
{
	return faccessat(AT_FDCWD, redirect(path), mode, 0);
}

int statx(int directory, const char *path, int flags, unsigned mask, struct statx *result)
{
	return ((__typeof__(statx) *)dlsym(RTLD_NEXT, __func__))(directory, redirect(path), flags, mask, result);
}
