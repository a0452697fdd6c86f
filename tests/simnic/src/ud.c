/* The datagram transport, and the 40 bytes of network header that lead each receive. */
#include <netinet/ip.h>

#include "nic.h"

#define USE_OWN_QKEY 0x80000000u
#define NEXT_HEADER_IB 0x1b
#define UDP_BYTES 8
/* The base and datagram transport headers, and the invariant CRC. */
#define TRANSPORT_BYTES (12 + 8 + 4)

union network_header {
	struct ibv_grh grh;
	struct {
		uint8_t undefined[20];
		union {
			struct iphdr ip;
			uint16_t words[10];
		};
	} ipv4;
};

static void write_ipv4(union network_header *header, const union ibv_gid *source,
		       const struct ibv_global_route *route, unsigned carried)
{
	struct iphdr *ip = &header->ipv4.ip;
	uint32_t sum = 0;

	*ip = (struct iphdr){
		.version = 4,
		.ihl = sizeof(*ip) / 4,
		.tos = route->traffic_class,
		.tot_len = htobe16(sizeof(*ip) + carried),
		.frag_off = htobe16(IP_DF),
		.ttl = route->hop_limit,
		.protocol = IPPROTO_UDP,
	};
	memcpy(&ip->saddr, &source->raw[12], sizeof(ip->saddr));
	memcpy(&ip->daddr, &route->dgid.raw[12], sizeof(ip->daddr));
	for (size_t i = 0; i < sizeof(*ip) / 2; i++)
		sum += header->ipv4.words[i];
	sum = (sum & 0xffff) + (sum >> 16);
	ip->check = ~(sum + (sum >> 16));
}

static void write_header(union network_header *header, const struct path *path, unsigned payload)
{
	const struct ibv_global_route *route = &path->attr.grh;

	memset(header, JUNK, sizeof(*header));
	if (profile.ib)
		return;

	const struct ibv_gid_entry *source = &path->from->gids[route->sgid_index];
	bool over_udp = source->gid_type == IBV_GID_TYPE_ROCE_V2;
	unsigned carried = (over_udp ? UDP_BYTES : 0) + TRANSPORT_BYTES + ((payload + 3) & ~3u);

	if (over_udp && gid_is_ipv4(&source->gid)) {
		write_ipv4(header, &source->gid, route, carried);
		return;
	}
	header->grh = (struct ibv_grh){
		.version_tclass_flow =
			htobe32(6u << 28 | route->traffic_class << 20 | (route->flow_label & 0xfffff)),
		.paylen = htobe16(carried),
		.next_hdr = over_udp ? IPPROTO_UDP : NEXT_HEADER_IB,
		.hop_limit = route->hop_limit,
		.sgid = source->gid,
		.dgid = route->dgid,
	};
}

/* A datagram that finds no QP, the wrong one or no receive is dropped without a word. */
void ud_deliver(uint32_t qp_num, const struct port *port, uint32_t qkey,
		const struct arrival *arrival)
{
	struct qp *qp = qp_lock_receives(qp_num);

	if (!qp)
		return;

	enum ibv_qp_state state = peek(qp->state);

	if (qp->ibv.qp_type == IBV_QPT_UD && state >= IBV_QPS_RTR && state != IBV_QPS_ERR &&
	    qp->attr.qkey == qkey && qp->port == port && !peek(port->down))
		receive_message(qp, arrival);
	spin_unlock(&qp->slot->receive_lock);
}

int ud_execute(struct qp *qp, const struct ibv_send_wr *wr, const struct buffer *local)
{
	const struct path *path = &((struct ah *)wr->wr.ud.ah)->path;
	uint32_t qkey = wr->wr.ud.remote_qkey & USE_OWN_QKEY ? qp->attr.qkey : wr->wr.ud.remote_qkey;
	union network_header header;
	struct arrival arrival = { wr, local, qp->ibv.qp_num, path, &header };

	if (unlikely(local->length > mtu_bytes())) {
		violation(EMSGSIZE, "ibv_post_send: a datagram is longer than the MTU");
		return IBV_WC_LOC_LEN_ERR;
	}
	if (unlikely(path->from != qp->port)) {
		violation(EINVAL, "ibv_post_send: the address handle is for another port");
		return IBV_WC_LOC_QP_OP_ERR;
	}
	if (unlikely(peek(path->from->down)))
		return IBV_WC_SUCCESS;

	write_header(&header, path, local->length + (wr->opcode == IBV_WR_SEND_WITH_IMM ? 4 : 0));
	if (wr->wr.ud.remote_qpn == MULTICAST_QPN)
		multicast_deliver(qkey, &arrival);
	else if (path->to)
		ud_deliver(wr->wr.ud.remote_qpn, path->to, qkey, &arrival);
	return IBV_WC_SUCCESS;
}
