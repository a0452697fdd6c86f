/* What RC and UD requests do, and the checks on their memory. */
#include <sys/mman.h>

#include "selftest.h"

static int post_rdma(enum ibv_wr_opcode opcode, size_t offset, uint32_t rkey)
{
	return post(&a, 8, (struct ibv_send_wr){ .opcode = opcode,
						 .send_flags = IBV_SEND_SIGNALED,
						 .imm_data = 77,
						 .wr.rdma = { (uintptr_t)b.memory + offset, rkey } });
}

CASE(only_inline_data_is_read_at_the_post, "", 0)
{
	rc_pair();
	nic->hold_delivery(true);
	strcpy(a.memory, "before");
	REQUIRE(!post_receive(&b, 1, 8));
	REQUIRE(!post_message(&a, 1, 8, IBV_SEND_INLINE) && !post_message(&a, 2, 8, 0) && is_idle(&b));
	strcpy(a.memory, "after");
	nic->hold_delivery(false);
	REQUIRE(expect(&b, 1, IBV_WC_SUCCESS).byte_len == 8 && !strcmp(b.memory, "before"));
	REQUIRE(!post_receive(&b, 2, 8));
	REQUIRE(expect(&b, 2, IBV_WC_SUCCESS).byte_len == 8 && !strcmp(b.memory, "after"));
}

CASE(a_short_receive_ends_both_sides, "", 0)
{
	rc_pair();
	REQUIRE(!post_receive(&b, 1, 4) && !post_receive(&b, 2, 64) && !post_message(&a, 3, 32, 0));
	expect(&b, 1, IBV_WC_LOC_LEN_ERR);
	expect(&b, 2, IBV_WC_WR_FLUSH_ERR);
	expect(&a, 3, IBV_WC_REM_INV_REQ_ERR);
}

CASE(writes_reads_and_atomics_move_data, "", 0)
{
	uint64_t word = 40;

	rc_pair();
	memcpy(a.memory, &word, 8);
	REQUIRE(!post_receive(&b, 5, 0) && !post_rdma(IBV_WR_RDMA_WRITE_WITH_IMM, 8, b.mr->rkey));
	REQUIRE(expect(&b, 5, IBV_WC_SUCCESS).imm_data == 77);
	REQUIRE(!post(&a, 8, (struct ibv_send_wr){
				     .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
				     .wr.atomic = { (uintptr_t)b.memory + 8, 2, 0, b.mr->rkey } }));
	REQUIRE(!memcmp(a.memory, &word, 8) && !post_rdma(IBV_WR_RDMA_READ, 8, b.mr->rkey));
	memcpy(&word, a.memory, 8);
	REQUIRE(word == 42);
}

CASE(remote_keys_bounds_and_access_are_checked, "", 0)
{
	for (int fault = 0; fault < 4; fault++) {
		rc_pair();
		struct ibv_mr *mr = ibv_reg_mr(pd, b.memory, 16, fault ? ALL_ACCESS : 0);
		uint32_t key = fault == 1 ? mr->lkey : mr->rkey;

		REQUIRE(fault != 2 || !ibv_dereg_mr(mr));
		REQUIRE(!post_rdma(IBV_WR_RDMA_WRITE, fault == 3 ? 9 : 8, key));
		expect(&a, 0, IBV_WC_REM_ACCESS_ERR);
		expect_async(IBV_EVENT_QP_ACCESS_ERR);
	}
}

CASE(local_bounds_are_checked_and_unmapped_memory_is_refused, "", 0)
{
	char *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	rc_pair();
	REQUIRE(!munmap(page, 1) && !ibv_reg_mr(pd, page, 1, 0) && errno == EFAULT);
	REQUIRE(!post_message(&a, 1, sizeof(a.memory) + 1, 0));
	expect(&a, 1, IBV_WC_LOC_PROT_ERR);
}

static void send_datagram(struct ibv_ah_attr route, uint32_t qp_num, uint32_t qkey)
{
	struct ibv_ah *ah = ibv_create_ah(pd, &route);

	REQUIRE(ah && !post(&a, 8, (struct ibv_send_wr){ .opcode = IBV_WR_SEND,
							 .wr.ud = { ah, qp_num, qkey } }));
	REQUIRE(!ibv_destroy_ah(ah));
}

static struct ibv_wc datagram_over(int gid_index)
{
	ud_pair();
	strcpy(a.memory, "payload");
	REQUIRE(!post_receive(&b, 1, 48));
	send_datagram(route_to_self(gid_index), b.qp->qp_num, QKEY);

	struct ibv_wc wc = expect(&b, 1, IBV_WC_SUCCESS);

	REQUIRE(wc.byte_len == 48 && wc.src_qp == a.qp->qp_num && !strcmp(b.memory + 40, "payload"));
	return wc;
}

static bool grh_names(int gid_index, uint8_t next_header)
{
	struct ibv_ah_attr route = route_to_self(gid_index);
	struct ibv_grh grh;

	memcpy(&grh, b.memory, sizeof(grh));
	return grh.next_hdr == next_header && !memcmp(&grh.sgid, &route.grh.dgid, 16);
}

CASE(roce_v2_over_ipv4_delivers_an_ip_header, "", 0)
{
	struct ibv_wc wc = datagram_over(1);
	in_addr_t source = inet_addr(SIMNIC_ADDR);
	uint32_t sum = 0;

	for (int i = 20; i < 40; i += 2)
		sum += (uint8_t)b.memory[i] << 8 | (uint8_t)b.memory[i + 1];
	REQUIRE(wc.wc_flags & IBV_WC_GRH && b.memory[20] == 0x45 && sum % 0xffff == 0);
	REQUIRE(!memcmp(b.memory + 32, &source, 4));
}

CASE(roce_v2_over_ipv6_delivers_an_ipv6_header, "", 0)
{
	REQUIRE(datagram_over(2).wc_flags & IBV_WC_GRH && grh_names(2, IPPROTO_UDP));
}

CASE(roce_v1_delivers_a_grh_even_for_ipv4, "roce-v1", 0)
{
	REQUIRE(datagram_over(1).wc_flags & IBV_WC_GRH && grh_names(1, 0x1b));
}

CASE(infiniband_can_deliver_a_grh, "ib-grh", 0)
{
	REQUIRE(datagram_over(0).wc_flags & IBV_WC_GRH && grh_names(0, 0x1b));
}

CASE(infiniband_can_name_a_sender_by_lid_alone, "ib", 0)
{
	struct ibv_wc wc = datagram_over(0);

	REQUIRE(!(wc.wc_flags & IBV_WC_GRH) && wc.slid == route_to_self(0).dlid && !grh_names(0, 0x1b));
}

CASE(a_datagram_is_dropped_by_a_wrong_qkey_and_fatal_to_a_short_receive, "", 0)
{
	ud_pair();
	send_datagram(route_to_self(1), b.qp->qp_num, QKEY);
	REQUIRE(!post_receive(&b, 1, 47) && !post_receive(&b, 2, 48));
	send_datagram(route_to_self(1), b.qp->qp_num, QKEY + 1);
	REQUIRE(is_idle(&b));
	send_datagram(route_to_self(1), b.qp->qp_num, QKEY);
	expect(&b, 1, IBV_WC_LOC_LEN_ERR);
	expect(&b, 2, IBV_WC_WR_FLUSH_ERR);
}

CASE(multicast_reaches_attached_qps_only, "", 1)
{
	ud_pair();
	struct ibv_ah_attr group = route_to_self(1);

	group.grh.dgid.raw[12] = 239;
	REQUIRE(!ibv_attach_mcast(b.qp, &group.grh.dgid, 0));
	REQUIRE(!post_receive(&a, 1, 48) && !post_receive(&b, 2, 48));
	send_datagram(group, 0xffffff, QKEY);
	expect(&b, 2, IBV_WC_SUCCESS);
	REQUIRE(is_idle(&a) && ibv_destroy_qp(b.qp) == EBUSY);
	REQUIRE(!ibv_detach_mcast(b.qp, &group.grh.dgid, 0) && !ibv_destroy_qp(b.qp));
}
