/* The device: listing, opening and querying it, and its asynchronous events. */
#include <stdlib.h>

#include "nic.h"

#define NODE_GUID 0x020000fffe000000ull

struct async_event {
	struct event link;
	struct ibv_async_event ibv;
};

/* Vendor libraries recognise their own devices by what follows the public struct. */
static struct {
	struct ibv_device ibv;
	void *no_vendor[32];
} device = { .ibv = {
		     .node_type = IBV_NODE_CA,
		     .transport_type = IBV_TRANSPORT_IB,
		     .name = SIMNIC_DEVICE,
		     .dev_name = "uverbs-" SIMNIC_DEVICE,
		     .dev_path = "/sys/class/infiniband_verbs/uverbs-" SIMNIC_DEVICE,
		     .ibdev_path = "/sys/class/infiniband/" SIMNIC_DEVICE,
	     } };

static pthread_mutex_t contexts_lock = PTHREAD_MUTEX_INITIALIZER;
static struct context *contexts;
static struct ibv_context *cm_context;

static void *one_entry_list(void *entry, int *count)
{
	void **list = object_new(SIMNIC_LIST, 2 * sizeof(*list));

	list[0] = entry;
	if (count)
		*count = entry != NULL;
	return list;
}

struct ibv_device **ibv_get_device_list(int *count)
{
	if (enter(SIMNIC_ibv_get_device_list))
		return NULL;
	return one_entry_list(profile.no_device ? NULL : &device.ibv, count);
}

void ibv_free_device_list(struct ibv_device **list)
{
	object_free(SIMNIC_LIST, list);
}

struct ibv_context **rdma_get_devices(int *count)
{
	if (count)
		*count = 0;
	if (enter(SIMNIC_rdma_get_devices) || !shared_context())
		return NULL;
	return one_entry_list(shared_context(), count);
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
	(void)ibv;
	return htobe64(NODE_GUID);
}

int ibv_get_device_index(struct ibv_device *ibv)
{
	(void)ibv;
	return 0;
}

/* Needs contexts_lock. */
static struct ibv_context *open_context(void)
{
	struct context *context = heap_zalloc(sizeof(*context));

	if (!events_open(&context->async)) {
		heap_free(context);
		return NULL;
	}
	context->verbs.sz = sizeof(context->verbs);
	context->verbs.context = (struct ibv_context){
		.device = &device.ibv,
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

/* rdma_cm opens the device once, and lends that context to the whole process. */
struct ibv_context *shared_context(void)
{
	if (profile.no_device)
		return fail_null(ENODEV);
	pthread_mutex_lock(&contexts_lock);
	struct ibv_context *context = cm_context ? cm_context : (cm_context = open_context());

	pthread_mutex_unlock(&contexts_lock);
	return context;
}

struct ibv_context *ibv_open_device(struct ibv_device *ibv)
{
	if (enter(SIMNIC_ibv_open_device))
		return NULL;
	if (ibv != &device.ibv)
		return fail_null(violation(ENODEV, "ibv_open_device: not a device"));
	pthread_mutex_lock(&contexts_lock);
	struct ibv_context *context = open_context();

	pthread_mutex_unlock(&contexts_lock);
	count_live(SIMNIC_CONTEXT, context != NULL);
	return context;
}

int ibv_close_device(struct ibv_context *ibv)
{
	struct context *context = context_of(ibv), **link = &contexts;

	if (ibv == cm_context)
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
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		return &((struct srq *)event->element.srq)->async;
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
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

void raise_everywhere(struct ibv_async_event event)
{
	pthread_mutex_lock(&contexts_lock);
	for (struct context *context = contexts; context; context = context->next)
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
		.vendor_id = 0xffffff,
		.max_qp = TABLE_SLOTS,
		.max_qp_wr = MAX_WR,
		.device_cap_flags = IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_PORT_ACTIVE_EVENT,
		.max_sge = profile.max_sge,
		.max_sge_rd = profile.max_sge,
		.max_cq = 1 << 24,
		.max_cqe = profile.max_cqe,
		.max_mr = TABLE_SLOTS,
		.max_pd = 1 << 23,
		.max_qp_rd_atom = MAX_RD_ATOMIC,
		.max_res_rd_atom = MAX_RD_ATOMIC * TABLE_SLOTS,
		.max_qp_init_rd_atom = MAX_RD_ATOMIC,
		.atomic_cap = profile.no_atomics ? IBV_ATOMIC_NONE : IBV_ATOMIC_HCA,
		.max_mcast_grp = 8192,
		.max_mcast_qp_attach = 240,
		.max_total_mcast_qp_attach = 8192 * 240,
		.max_ah = INT32_MAX,
		.max_srq = 1 << 23,
		.max_srq_wr = MAX_WR,
		.max_srq_sge = profile.max_sge,
		.max_pkeys = 1,
		.local_ca_ack_delay = 16,
		.phys_port_cnt = profile.port_count,
	};
	return 0;
}
