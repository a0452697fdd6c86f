/* The device: listing, opening and querying it, and its asynchronous events. */
#include <stdlib.h>

#include "nic.h"

#define NODE_GUID 0x020000fffe000000ull

struct async_event {
	struct event link;
	struct ibv_async_event ibv;
};

#define DEVICE(device_name)                                                \
	{ .ibv = { .name = device_name,                                    \
		   .dev_name = "uverbs-" device_name,                      \
		   .dev_path = "/sys/class/infiniband_verbs/uverbs-" device_name, \
		   .ibdev_path = "/sys/class/infiniband/" device_name } }

/* Vendor libraries recognise their own devices by what follows the public struct. */
static struct {
	struct ibv_device ibv;
	void *no_vendor[32];
} devices[] = { DEVICE(SIMNIC_DEVICE), DEVICE(SIMNIC_DEVICE2) };

_Atomic uint64_t device_opens[MAX_PORTS];
static pthread_mutex_t contexts_lock = PTHREAD_MUTEX_INITIALIZER;
static struct context *contexts;
static struct ibv_context *cm_contexts[MAX_PORTS];

unsigned device_index(const struct ibv_device *device)
{
	return device == &devices[1].ibv;
}

bool any_device(void)
{
	return profile.device_count || fail_null(ENODEV);
}

static struct ibv_device *device_at(unsigned index)
{
	struct ibv_device *device = &devices[index].ibv;

	device->node_type = profile.iwarp ? IBV_NODE_RNIC : IBV_NODE_CA;
	device->transport_type = profile.iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
	return device;
}

static void *new_list(int *count)
{
	if (count)
		*count = profile.device_count;
	return object_new(SIMNIC_LIST, (profile.device_count + 1) * sizeof(void *));
}

struct ibv_device **ibv_get_device_list(int *count)
{
	if (enter(SIMNIC_ibv_get_device_list))
		return NULL;
	struct ibv_device **list = new_list(count);

	for (unsigned i = 0; i < profile.device_count; i++)
		list[i] = device_at(i);
	return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
	object_free(SIMNIC_LIST, list);
}

struct ibv_context **rdma_get_devices(int *count)
{
	if (count)
		*count = 0;
	if (enter(SIMNIC_rdma_get_devices) || !any_device())
		return NULL;
	for (unsigned i = 0; i < profile.device_count; i++)
		if (!shared_context(i))
			return NULL;

	struct ibv_context **list = new_list(count);

	memcpy(list, cm_contexts, profile.device_count * sizeof(*list));
	return list;
}

void rdma_free_devices(struct ibv_context **list)
{
	if (list)
		object_free(SIMNIC_LIST, list);
}

const char *ibv_get_device_name(struct ibv_device *ibv)
{
	return ibv->name;
}

__be64 ibv_get_device_guid(struct ibv_device *ibv)
{
	return htobe64(NODE_GUID + device_index(ibv));
}

int ibv_get_device_index(struct ibv_device *ibv)
{
	return device_index(ibv);
}

static int query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *attr, size_t size)
{
	struct ibv_device_attr_ex all = { 0 };
	int error = ibv_query_device(context, &all.orig_attr);

	(void)input;
	if (profile.odp) {
		all.odp_caps.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT;
		all.odp_caps.per_transport_caps.ud_odp_caps = IBV_ODP_SUPPORT_SEND;
		all.odp_caps.per_transport_caps.rc_odp_caps =
			IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_WRITE |
			IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC | IBV_ODP_SUPPORT_SRQ_RECV;
	}
	memset(attr, 0, size);
	memcpy(attr, &all, size < sizeof(all) ? size : sizeof(all));
	return error;
}

/* Needs contexts_lock. */
static struct ibv_context *open_context(unsigned device)
{
	struct context *context = heap_zalloc(sizeof(*context));

	if (!events_open(&context->async)) {
		heap_free(context);
		return NULL;
	}
	device_opens[device]++;
	context->verbs.sz = sizeof(context->verbs);
	context->verbs.query_device_ex = query_device_ex;
	context->verbs.context = (struct ibv_context){
		.device = device_at(device),
		.ops = { .poll_cq = cq_poll,
			 .req_notify_cq = cq_arm,
			 .post_send = post_send,
			 .post_recv = post_recv,
			 .post_srq_recv = post_srq_recv },
		.cmd_fd = -1,
		.async_fd = context->async.fd,
		.num_comp_vectors = 2,
		.abi_compat = __VERBS_ABI_IS_EXTENDED,
	};
	context->next = contexts;
	contexts = context;
	return &context->verbs.context;
}

/* rdma_cm opens a device when an id first needs it, and lends that context to the whole process. */
struct ibv_context *shared_context(unsigned device)
{
	pthread_mutex_lock(&contexts_lock);
	struct ibv_context *context = cm_contexts[device] ?: (cm_contexts[device] = open_context(device));

	pthread_mutex_unlock(&contexts_lock);
	return context;
}

struct ibv_context *ibv_open_device(struct ibv_device *ibv)
{
	if (enter(SIMNIC_ibv_open_device))
		return NULL;
	if (ibv != &devices[device_index(ibv)].ibv)
		return fail_null(violation(ENODEV, "ibv_open_device: not a device"));
	if (profile.no_access)
		return fail_null(EACCES);
	pthread_mutex_lock(&contexts_lock);
	struct ibv_context *context = open_context(device_index(ibv));

	pthread_mutex_unlock(&contexts_lock);
	count_live(SIMNIC_CONTEXT, context != NULL);
	return context;
}

int ibv_close_device(struct ibv_context *ibv)
{
	struct context *context = context_of(ibv), **link = &contexts;

	if (ibv == cm_contexts[device_index(ibv->device)])
		return fail_negative(violation(EINVAL, "ibv_close_device: rdma_cm owns the context"));
	if (context->users)
		return fail_negative(violation(EBUSY, "ibv_close_device: the context is in use"));
	pthread_mutex_lock(&contexts_lock);
	while (*link != context)
		link = &(*link)->next;
	*link = context->next;
	pthread_mutex_unlock(&contexts_lock);
	events_close(&context->async);
	object_free(SIMNIC_CONTEXT, context);
	return 0;
}

/* A child has a device of its own, whose events must not wake its parent. */
static void unshare_contexts(void)
{
	pthread_mutex_init(&contexts_lock, NULL);
	for (struct context *context = contexts; context; context = context->next)
		events_unshare(&context->async);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, unshare_contexts);
}

static struct event_source *source_of(const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		return &((struct cq *)event->element.cq)->async;
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		return &((struct srq *)event->element.srq)->async;
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
	case IBV_EVENT_GID_CHANGE:
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_DEVICE_FATAL:
		return NULL;
	default:
		return &((struct qp *)event->element.qp)->async;
	}
}

void raise_async(struct ibv_context *context, struct ibv_async_event ibv)
{
	struct async_event *event = heap_alloc(sizeof(*event));

	*event = (struct async_event){ .link.source = source_of(&ibv), .ibv = ibv };
	events_push(&context_of(context)->async, &event->link);
}

void raise_everywhere(const struct port *port, enum ibv_event_type type)
{
	struct ibv_async_event event = { .element.port_num = port ? port->number : 0, .event_type = type };

	pthread_mutex_lock(&contexts_lock);
	for (struct context *context = contexts; context; context = context->next)
		if (!port || port->device == device_index(context->verbs.context.device))
			raise_async(&context->verbs.context, event);
	pthread_mutex_unlock(&contexts_lock);
}

int retire_async(struct ibv_context *context, struct event_source *source, const char *call)
{
	events_discard(&context_of(context)->async, source);
	return events_await_acks(source, call);
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *ibv)
{
	if (enter(SIMNIC_ibv_get_async_event))
		return -1;
	struct async_event *event = (void *)events_pop(&context_of(context)->async);

	if (!event)
		return -1;
	*ibv = event->ibv;
	heap_free(event);
	return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	struct event_source *source = source_of(event);

	if (source)
		events_acknowledge(source, 1);
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	if (enter(SIMNIC_ibv_query_device))
		return errno;
	*attr = (struct ibv_device_attr){
		.fw_ver = "1.0.0",
		.node_guid = ibv_get_device_guid(context->device),
		.sys_image_guid = ibv_get_device_guid(context->device),
		.max_mr_size = UINT64_MAX,
		.page_size_cap = ~0xfffull,
		.vendor_id = profile.max.vendor,
		.max_qp = TABLE_SLOTS,
		.max_qp_wr = profile.max.wr,
		.device_cap_flags = (profile.iwarp ? 0 : IBV_DEVICE_RC_RNR_NAK_GEN) | IBV_DEVICE_PORT_ACTIVE_EVENT,
		.max_sge = profile.max.sge,
		.max_sge_rd = profile.max_read_sge,
		.max_cq = 1 << 24,
		.max_cqe = profile.max.cqe,
		.max_mr = TABLE_SLOTS,
		.max_pd = 1 << 23,
		.max_qp_rd_atom = MAX_RD_ATOMIC,
		.max_res_rd_atom = MAX_RD_ATOMIC * TABLE_SLOTS,
		.max_qp_init_rd_atom = MAX_RD_ATOMIC,
		.atomic_cap = profile.no_atomics ? IBV_ATOMIC_NONE : IBV_ATOMIC_HCA,
		.max_mcast_grp = profile.no_multicast ? 0 : 8192,
		.max_mcast_qp_attach = 240,
		.max_total_mcast_qp_attach = 8192 * 240,
		.max_ah = INT32_MAX,
		.max_srq = profile.no_srq ? 0 : 1 << 23,
		.max_srq_wr = profile.no_srq ? 0 : profile.max.wr,
		.max_srq_sge = profile.no_srq ? 0 : profile.max.sge,
		.max_pkeys = pkey_count(),
		.local_ca_ack_delay = 16,
		.phys_port_cnt = profile.port_count / profile.device_count,
	};
	return 0;
}
