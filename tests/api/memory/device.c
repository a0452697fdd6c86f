/* Device memory, on which the CPU faults, and regions that are not pinned. */
#include <rdma/fi_atomic.h>

#include "regions.h"

/* As in libfabric 1.20. */
#define MR_DMABUF (1ULL << 40)
struct dmabuf {
	int fd;
	uint64_t offset;
	size_t len;
	void *base_addr;
};

static void with_hmem(struct fi_info *hints)
{
	hints->domain_attr->mr_mode |= FI_MR_HMEM;
}

static const struct opts hmem = { .caps = FI_RMA | FI_ATOMIC | FI_HMEM, .tune = with_hmem };

static int hmem_status(enum fi_ep_type type, uint32_t version)
{
	struct fi_info *info = NULL;
	int status = fi_getinfo(version, NULL, NULL, 0,
				hints_for(type, OPTS(.caps = FI_HMEM, .tune = with_hmem)), &info);

	fi_freeinfo(info);
	return status;
}

static int register_device(struct side *side, struct simnic_memory memory, size_t offset,
			   bool by_dmabuf, struct fid_mr **mr)
{
	struct iovec iov = { memory.address + offset, memory.size - offset };
	struct dmabuf dmabuf = { memory.fd, offset, iov.iov_len, memory.address };
	struct fi_mr_attr attr = { .mr_iov = by_dmabuf ? (void *)&dmabuf : &iov, .iov_count = 1,
				   .access = ANY_ACCESS, .iface = FI_HMEM_CUDA };

	return fi_mr_regattr(side->domain, &attr, by_dmabuf ? MR_DMABUF : 0, mr);
}

/* Side a's buffer is a device's. Every size up to the inline limit would be copied from the host's. */
static void moves_untouched(struct pair p, bool by_dmabuf)
{
	enum { OFFSET = 4096 + 24 };
	const size_t sizes[] = { 1, 8, 64, 200, 3000 };
	const uint64_t flags[] = { 0, FI_MORE, FI_FENCE, FI_DELIVERY_COMPLETE };
	struct simnic_memory memory = simnic()->device_alloc(LEN);
	uint8_t *buf = memory.address + OFFSET, *view = memory.view + OFFSET;
	struct fid_mr *mr;
	unsigned seed = 0;

	OK(register_device(p.a, memory, OFFSET, by_dmabuf, &mr));
	OWN(mr);
	p.a->buf = buf;
	p.a->mr = mr;
	p.a->desc = fi_mr_desc(mr);
	for (size_t i = 0; i < COUNT(sizes); i++) {
		size_t len = sizes[i];
		struct iovec halves[] = { { buf, len / 2 }, { buf + len / 2, len - len / 2 } };

		note("%zu bytes", len);
		for (size_t way = 0; way < COUNT(flags) + 2; way++) {
			fill(view, len, ++seed);
			post_recv(p.b, 0, len, CTX(1));
			if (way < COUNT(flags))
				OK(send_with(p.a, 0, len, CTX(2), flags[way] | FI_COMPLETION));
			else if (way == COUNT(flags))
				post_send(p.a, 0, len, CTX(2));
			else
				OK(fi_sendv(p.a->ep, halves, (void *[]){ p.a->desc, p.a->desc }, 2, 0, CTX(2)));
			expect_completion(p.a->txcq, CTX(2));
			expect_completion(p.b->rxcq, CTX(1));
			CHECK_FILLED(p.b->buf, len, seed);
		}
		fill(view, len, ++seed);
		OK(fi_write(p.a->ep, buf, len, p.a->desc, 0, remote(p.b, 0), fi_mr_key(p.b->mr), CTX(3)));
		expect_completion(p.a->txcq, CTX(3));
		CHECK_FILLED(p.b->buf, len, seed);

		fill(p.b->buf, len, ++seed);
		OK(rma_with(p.a, p.b, (struct rma){ FI_READ, .len = len, .context = CTX(4) }));
		expect_completion(p.a->txcq, CTX(4));
		CHECK_FILLED(view, len, seed);

		fill(p.b->buf, len, ++seed);
		post_recv(p.a, 0, len, CTX(5));
		post_send(p.b, 0, len, CTX(6));
		expect_completion(p.a->rxcq, CTX(5));
		expect_completion(p.b->txcq, CTX(6));
		CHECK_FILLED(view, len, seed);

		fill(p.b->buf, len, ++seed);
		OK(rma_with(p.b, p.a, (struct rma){ FI_WRITE, .len = len, .context = CTX(7) }));
		expect_completion(p.b->txcq, CTX(7));
		CHECK_FILLED(view, len, seed);
	}
	/* These would need the CPU to read the buffer. */
	REFUSED(send_with(p.a, 0, 8, CTX(8), FI_INJECT));
	REFUSED(fi_fetch_atomic(p.a->ep, buf, 1, p.a->desc, buf + 8, p.a->desc, 0, remote(p.b, 0),
				fi_mr_key(p.b->mr), FI_UINT64, FI_SUM, CTX(9)));
}

TEST(hmem_by_peer_memory_is_never_touched, .profile = "mlx5,peer-memory")
{
	moves_untouched(msg_pair(&hmem), false);
}

TEST(hmem_by_dmabuf_is_never_touched, .profile = "mlx5,peer-memory")
{
	moves_untouched(msg_pair(&hmem), true);
}

TEST(hmem_by_dmabuf_needs_no_module_or_inline_data, .profile = "dmabuf,no-inline")
{
	moves_untouched(msg_pair(OPTS(.caps = FI_RMA | FI_ATOMIC)), true);
}

TEST(hmem_is_offered_only_on_request, .profile = "mlx5,peer-memory")
{
	struct fi_info *hints = hints_for(FI_EP_MSG, &hmem), *info = get_info(hints, NULL, NULL, 0);

	CHECK_FLAGS(info->caps & info->tx_attr->caps & info->rx_attr->caps, FI_HMEM);
	CHECK_FLAGS(info->domain_attr->mr_mode, FI_MR_HMEM);
	hints->domain_attr->mr_mode &= ~FI_MR_HMEM;
	CHECK_EQ(getinfo_status(hints, NULL, NULL, 0), -FI_ENODATA);
	CHECK_EQ(hmem_status(FI_EP_DGRAM, API_VERSION), -FI_ENODATA);
	for (info = get_info(NULL, NULL, NULL, 0); info; info = info->next)
		CHECK(!(info->caps & FI_HMEM) && !(info->domain_attr->mr_mode & FI_MR_HMEM));
}

TEST(hmem_is_offered_by_rxm_too, .profile = "mlx5,peer-memory", .env = { "FI_PROVIDER=rustverbs;ofi_rxm" })
{
	struct fi_info *hints = hints_for(FI_EP_RDM, OPTS(.caps = FI_HMEM, .tune = with_hmem));

	CHECK_FLAGS(get_info(hints, NULL, NULL, 0)->caps, FI_HMEM);
}

TEST(hmem_with_dmabuf_alone_needs_a_program_that_can_name_one, .profile = "mlx5")
{
	struct simnic_memory memory = simnic()->device_alloc(LEN);
	struct fid_mr *mr;

	CHECK_EQ(hmem_status(FI_EP_MSG, API_VERSION), -FI_ENODATA);
	if (fi_version() < FI_VERSION(1, 20))
		return;
	struct side *side = open_side(FI_EP_MSG, OPTS(.version = FI_VERSION(1, 20), .caps = FI_HMEM,
						       .tune = with_hmem));

	CHECK_EQ(register_device(side, memory, 0, false, &mr), -FI_EFAULT);
	CHECK_LOG("device memory", "FI_MR_DMABUF");
}

static void has_no_device_memory(void)
{
	struct fid_mr *mr;

	CHECK_EQ(hmem_status(FI_EP_MSG, fi_version()), -FI_ENODATA);
	CHECK_EQ(register_device(open_side(FI_EP_MSG, RMA), simnic()->device_alloc(LEN), 0, true, &mr),
		 -FI_ENOSYS);
}

TEST(hmem_is_not_offered_where_the_driver_asks_no_module, .profile = "peer-memory")
{
	has_no_device_memory();
}

TEST(hmem_is_not_offered_with_dmabuf_turned_off, .profile = "mlx5", .env = { "FI_VERBS_USE_DMABUF=0" })
{
	has_no_device_memory();
}

TEST(hmem_is_not_offered_with_direct_access_turned_off, .profile = "mlx5,peer-memory",
     .env = { "FI_HMEM_DISABLE_P2P=1" })
{
	has_no_device_memory();
}

TEST(hmem_with_a_bad_dmabuf_is_refused, .profile = "dmabuf")
{
	struct side *side = open_side(FI_EP_MSG, RMA);
	struct simnic_memory memory = simnic()->device_alloc(LEN);
	struct fid_mr *mr;

	CHECK_EQ(fi_mr_regattr(side->domain, &(struct fi_mr_attr){ .iov_count = 1 }, MR_DMABUF, &mr),
		 -FI_EINVAL);
	CHECK_EQ(fi_mr_reg(side->domain, side->buf, 8, FI_SEND, 0, 0, MR_DMABUF, &mr, NULL), -FI_EBADFLAGS);
	memory.fd = -1;
	CHECK_EQ(register_device(side, memory, 0, true, &mr), -FI_EBADF);
	CHECK_LOG("must be a dma-buf");
}

/* How many regions are paged on demand once a connection has carried data from two. */
static uint64_t paged_regions(void)
{
	struct pair p = msg_pair(RMA), datagrams = dgram_pair(DEFAULTS);

	transfer(p.a, p.b, LEN);
	transfer(datagrams.a, datagrams.b, 100);
	return simnic()->regions_with(IBV_ACCESS_ON_DEMAND);
}

TEST(odp_is_used_on_request, .profile = "odp", .env = { "FI_VERBS_USE_ODP=1" })
{
	CHECK_EQ(paged_regions(), 2);
}

TEST(odp_is_off_by_default, .profile = "odp")
{
	CHECK_EQ(paged_regions(), 0);
}

TEST(odp_gives_way_to_pinning_where_the_device_lacks_it, .profile = "roce-v2", .env = { "FI_VERBS_USE_ODP=1" })
{
	CHECK_EQ(paged_regions(), 0);
	CHECK_LOG("no on-demand paging");
}
