/* Queries of a port: its attributes, GID table and partition keys. */
#include "nic.h"

enum { WIDTH_4X = 2, SPEED_EDR = 32, PHYSICAL_DISABLED = 3, PHYSICAL_LINK_UP = 5 };

int ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *out)
{
	const struct port *port = port_of(context, number);

	if (enter(SIMNIC_ibv_query_port))
		return errno;
	if (!port)
		return fail_code(EINVAL);

	struct ibv_port_attr attr = {
		.state = port->down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = profile.mtu,
		.gid_tbl_len = profile.iwarp ? 1 : GID_TABLE_LENGTH,
		.port_cap_flags = IBV_PORT_CM_SUP | (profile.infiniband || profile.iwarp ? 0 : IBV_PORT_IP_BASED_GIDS),
		.max_msg_sz = MAX_MESSAGE,
		.pkey_tbl_len = pkey_count(),
		.lid = port->lid,
		.sm_lid = profile.infiniband,
		.max_vl_num = 1,
		.active_width = WIDTH_4X,
		.active_speed = SPEED_EDR,
		.phys_state = port->down ? PHYSICAL_DISABLED : PHYSICAL_LINK_UP,
		.link_layer = profile.infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET,
		.flags = profile.ib || profile.iwarp ? 0 : IBV_QPF_GRH_REQUIRED,
	};

	/* This symbol's struct is the older, shorter one. */
	memcpy(out, &attr, offsetof(struct ibv_port_attr, port_cap_flags2));
	return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t number, uint32_t index,
		      struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	const struct port *port = port_of(context, number);

	if (enter(SIMNIC_ibv_query_gid))
		return errno;
	if (!port || index >= GID_TABLE_LENGTH || flags || entry_size < sizeof(*entry))
		return fail_code(EINVAL);
	if (port->unreadable[index])
		return fail_code(ENODEV);
	if (!port->gids[index].port_num)
		return fail_code(ENODATA);
	*entry = port->gids[index];
	return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t number, int index, union ibv_gid *gid)
{
	struct ibv_gid_entry entry = { 0 };
	int error = ibv_query_gid_ex(context, number, index, &entry, 0);

	/* Here an empty entry is a GID of zeros. */
	if (error && error != ENODATA)
		return -1;
	*gid = entry.gid;
	return 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
			     size_t capacity, uint32_t flags, size_t entry_size)
{
	const struct port *port;
	size_t count = 0;

	if (enter(SIMNIC_ibv_query_gid))
		return -errno;
	if (flags || entry_size != sizeof(*entries))
		return -EINVAL;
	for (unsigned number = 1; (port = port_of(context, number)); number++) {
		for (unsigned i = 0; i < GID_TABLE_LENGTH; i++) {
			if (!port->gids[i].port_num || port->unreadable[i])
				continue;
			if (count == capacity)
				return -EINVAL;
			entries[count++] = port->gids[i];
		}
	}
	return count;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t number, int index, __be16 *pkey)
{
	if (enter(SIMNIC_ibv_query_pkey))
		return -1;
	if (!port_of(context, number) || (unsigned)index >= pkey_count())
		return fail_negative(EINVAL);
	*pkey = htobe16(index ? SECOND_PKEY : DEFAULT_PKEY);
	return 0;
}

int ibv_get_pkey_index(struct ibv_context *context, uint8_t number, __be16 pkey)
{
	int index = pkey_index(be16toh(pkey));
	__be16 first;

	if (ibv_query_pkey(context, number, 0, &first))
		return -1;
	return index >= 0 ? index : fail_negative(ENOENT);
}
