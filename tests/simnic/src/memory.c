/* Protection domains and memory regions, and the checks that every transfer passes. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "nic.h"

/* A key is a table number above one of these, so that neither kind passes for the other. */
enum { LOCAL_TAG = 0x4c, REMOTE_TAG = 0x52 };

#define WRITTEN_BY_PEERS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define KNOWN_ACCESS                                                                               \
	(IBV_ACCESS_LOCAL_WRITE | WRITTEN_BY_PEERS | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND | \
	 IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE)

struct region {
	struct slot slot;
	/* The slot's number while the region is registered, else 0. */
	_Atomic uint32_t valid;
	unsigned access;
	struct ibv_pd *pd;
	uint64_t iova, length;
	char *host;
};

static struct table regions = TABLE_OF(struct region);
static atomic_bool fork_safe, ever_registered;

int ibv_fork_init(void)
{
	if (enter(SIMNIC_ibv_fork_init))
		return errno;
	if (ibv_is_fork_initialized() == IBV_FORK_DISABLED && ever_registered)
		return fail_code(EINVAL);
	fork_safe = true;
	return 0;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
	bool enabled = fork_safe || getenv("RDMAV_FORK_SAFE") || getenv("IBV_FORK_SAFE");

	return enabled ? IBV_FORK_ENABLED : IBV_FORK_DISABLED;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	if (enter(SIMNIC_ibv_alloc_pd))
		return NULL;
	struct pd *pd = object_new(SIMNIC_PD, sizeof(*pd));

	pd->ibv.context = context;
	hold_context(context, 1);
	return &pd->ibv;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	if (enter(SIMNIC_ibv_dealloc_pd))
		return errno;
	if (((struct pd *)pd)->users)
		return violation(EBUSY, "ibv_dealloc_pd: the domain is in use");
	hold_context(pd->context, -1);
	object_free(SIMNIC_PD, pd);
	return 0;
}

/* Faults the pages in as pinning would. Before Linux 5.14 it can only see that they are mapped. */
static bool can_pin(void *address, size_t length, bool writable)
{
	size_t lead = (uintptr_t)address % (size_t)getpagesize();
	char *start = (char *)address - lead;
	int populate = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;

	if (madvise(start, 0, populate))
		populate = MADV_NORMAL;
	return !madvise(start, lead + length, populate);
}

static int check_access(unsigned access)
{
	if (access & ~(KNOWN_ACCESS | (profile.odp ? IBV_ACCESS_ON_DEMAND : 0)))
		return fail_code(EOPNOTSUPP);
	if (access & WRITTEN_BY_PEERS && !(access & IBV_ACCESS_LOCAL_WRITE))
		return violation(EINVAL, "ibv_reg_mr: remote write needs local write");
	return 0;
}

/* The NIC reaches the region at host; the program names it by address. */
static struct ibv_mr *new_region(struct ibv_pd *pd, void *address, void *host, size_t length,
				 uint64_t iova, unsigned access)
{
	struct region *region = table_claim(&regions, false);

	if (!region)
		return fail_null(ENOMEM);
	region->access = access;
	region->pd = pd;
	region->iova = iova;
	region->length = length;
	region->host = host;
	region->valid = region->slot.number;

	struct ibv_mr *mr = object_new(SIMNIC_MR, sizeof(*mr));

	*mr = (struct ibv_mr){
		.context = pd->context,
		.pd = pd,
		.addr = address,
		.length = length,
		.handle = region->slot.number,
		.lkey = region->slot.number << 8 | LOCAL_TAG,
		.rkey = region->slot.number << 8 | REMOTE_TAG,
	};
	hold_pd(pd, 1);
	ever_registered = true;
	return mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
				unsigned access)
{
	if (enter(SIMNIC_ibv_reg_mr) || check_access(access))
		return NULL;
	if (!length || (uintptr_t)address + length < length ||
	    (iova - (uintptr_t)address) % (size_t)getpagesize())
		return fail_null(EINVAL);
	if (access & IBV_ACCESS_ON_DEMAND)
		return new_region(pd, address, address, length, iova, access);

	void *view = peer_memory_view(address, length);

	if (!view && !can_pin(address, length, access & IBV_ACCESS_LOCAL_WRITE))
		return fail_null(EFAULT);
	return new_region(pd, address, view ?: address, length, iova, access);
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
			       int access)
{
	return ibv_reg_mr_iova2(pd, address, length, iova, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
				 int fd, int access)
{
	if (enter(SIMNIC_ibv_reg_dmabuf_mr))
		return NULL;
	if (!profile.dmabuf)
		return fail_null(EOPNOTSUPP);
	if (check_access(access))
		return NULL;
	/* The kernel takes only these rights here, and wants both numbers alike within a page. */
	if (access & (IBV_ACCESS_ON_DEMAND | IBV_ACCESS_MW_BIND | IBV_ACCESS_HUGETLB) ||
	    (iova - offset) % (size_t)getpagesize())
		return fail_null(EINVAL);

	void *view = dmabuf_view(fd, offset, length);

	if (!view)
		return NULL;
	return length ? new_region(pd, (void *)(uintptr_t)offset, view, length, iova, access) : fail_null(EINVAL);
}

uint64_t regions_with(unsigned access)
{
	uint64_t count = 0;

	for (uint32_t index = 0; index < regions.used; index++) {
		const struct region *region = table_slot(&regions, index);

		count += region->valid && (region->access & access) == access;
	}
	return count;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	if (enter(SIMNIC_ibv_dereg_mr))
		return errno;
	struct region *region = table_slot(&regions, mr->handle);

	region->valid = 0;
	await_dma();
	table_release(&regions, &region->slot);
	hold_pd(mr->pd, -1);
	object_free(SIMNIC_MR, mr);
	return 0;
}

static inline void *map(struct ibv_pd *pd, uint32_t key, uint8_t tag, uint64_t address,
			uint64_t length, unsigned access)
{
	uint32_t number = key >> 8;
	struct region *region = table_slot(&regions, number);

	if (!region || !number || (uint8_t)key != tag || region->valid != number)
		return NULL;

	uint64_t offset = address - region->iova;

	if (region->pd != pd || (region->access & access) != access || offset > region->length ||
	    length > region->length - offset)
		return NULL;
	return region->host + offset;
}

void *map_remote(struct ibv_pd *pd, uint32_t rkey, uint64_t address, uint64_t length,
		 unsigned access)
{
	return map(pd, rkey, REMOTE_TAG, address, length, access);
}

bool map_local(struct ibv_pd *pd, const struct ibv_sge *list, int count, unsigned access,
	       struct buffer *buffer)
{
	buffer->count = 0;
	buffer->length = 0;
	for (const struct ibv_sge *sge = list; sge < list + count; sge++) {
		if (!sge->length)
			continue;
		void *host = map(pd, sge->lkey, LOCAL_TAG, sge->addr, sge->length, access);

		if (!host)
			return false;
		buffer->parts[buffer->count++] = (struct iovec){ host, sge->length };
		buffer->length += sge->length;
	}
	return true;
}

void buffer_copy(const struct buffer *to, uint64_t offset, const struct buffer *from)
{
	const struct iovec *target = to->parts;

	for (const struct iovec *part = from->parts; part < from->parts + from->count; part++) {
		for (size_t done = 0; done < part->iov_len;) {
			while (offset >= target->iov_len)
				offset -= target++->iov_len;

			size_t room = target->iov_len - offset, left = part->iov_len - done;
			size_t step = room < left ? room : left;

			memmove((char *)target->iov_base + offset, (char *)part->iov_base + done, step);
			offset += step;
			done += step;
		}
	}
}
