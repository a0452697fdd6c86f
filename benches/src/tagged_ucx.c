/* Tagged messages on a UCX worker, by its cheapest calls: the program owns the receives' requests,
 * a short send completes in its call, and large buffers come with their registration. */
#include <errno.h>
#include <stdlib.h>
#include <ucp/api/ucp.h>

#include "tagged.h"

#define UCX(call) MUST((call) == UCS_OK ? 0 : -EIO)
/* More than are ever outstanding. */
#define REQUESTS 2048

struct end {
	ucp_worker_h worker;
	unsigned sent, received;
	char *requests;
	/* Those that never complete stay at the start. */
	unsigned idle_requests, next_request;
};

static ucp_context_h context;
static size_t request_size;
static struct job settings;

void prepare_ends(const struct job *job)
{
	ucp_params_t params = { .field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG };
	ucp_context_attr_t attr = { .field_mask = UCP_ATTR_FIELD_REQUEST_SIZE };

	settings = *job;
	/* Starting is slow under callgrind, so the jobs of a process share one context. */
	if (context)
		return;
	UCX(ucp_init(&params, NULL, &context));
	UCX(ucp_context_query(context, &attr));
	request_size = (attr.request_size + 63) / 64 * 64;
}

struct end *open_end(void)
{
	ucp_worker_params_t params = {
		.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
		.thread_mode = settings.thread_safe ? UCS_THREAD_MODE_MULTI : UCS_THREAD_MODE_SINGLE,
	};
	struct end *end = calloc(1, sizeof(*end));

	UCX(ucp_worker_create(context, &params, &end->worker));
	end->requests = calloc(REQUESTS + 1, request_size);
	return end;
}

uint64_t name_peer(struct end *end, struct end *other)
{
	ucp_ep_params_t params = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS };
	ucp_address_t *address;
	size_t length;
	ucp_ep_h ep;

	UCX(ucp_worker_get_address(other->worker, &address, &length));
	params.address = address;
	UCX(ucp_ep_create(end->worker, &params, &ep));
	ucp_worker_release_address(other->worker, address);
	return (uintptr_t)ep;
}

void name_strangers(struct end *end, unsigned count)
{
	(void)end, (void)count;
	fail("UCX has no address vector", ENOSYS);
}

void *register_readable(void *memory, size_t size)
{
	ucp_mem_map_params_t params = {
		.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
		.address = memory,
		.length = size,
	};
	ucp_mem_h handle;

	UCX(ucp_mem_map(context, &params, &handle));
	return handle;
}

static void on_sent(void *request, ucs_status_t status, void *end)
{
	(void)request;
	UCX(status);
	((struct end *)end)->sent++;
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *end)
{
	(void)request, (void)info;
	UCX(status);
	((struct end *)end)->received++;
}

/* UCX keeps its part of a request below the address that it is given. */
static ucp_request_param_t parameters(struct end *end, struct buffer buffer, bool idle)
{
	unsigned request = idle ? end->idle_requests++ :
				  end->idle_requests + end->next_request++ % (REQUESTS - end->idle_requests);

	return (ucp_request_param_t){
		.op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
				(buffer.descriptor ? UCP_OP_ATTR_FIELD_MEMH : 0),
		.request = end->requests + (request + 1) * request_size,
		.user_data = end,
		.memh = buffer.descriptor,
	};
}

bool send_tagged(struct end *end, uint64_t peer, struct buffer buffer, uint64_t tag, bool inject)
{
	ucp_request_param_t param = parameters(end, buffer, false);

	param.cb.send = on_sent;
	if (inject)
		param.op_attr_mask &= ~UCP_OP_ATTR_FIELD_CALLBACK;
	ucs_status_ptr_t status = ucp_tag_send_nbx((ucp_ep_h)peer, buffer.memory, buffer.size, tag, &param);

	MUST(UCS_PTR_IS_ERR(status) ? -EIO : 0);
	end->sent += !status && !inject;
	return true;
}

void receive_tagged(struct end *end, struct buffer buffer, uint64_t tag)
{
	ucp_request_param_t param = parameters(end, buffer, tag >= WINDOW);

	param.cb.recv = on_received;
	ucs_status_ptr_t status = ucp_tag_recv_nbx(end->worker, buffer.memory, buffer.size, tag, UINT64_MAX, &param);

	MUST(UCS_PTR_IS_ERR(status) ? -EIO : 0);
	end->received += !status;
}

static unsigned take(unsigned *count)
{
	unsigned taken = *count;

	*count = 0;
	return taken;
}

unsigned reap_sends(struct end *end, unsigned most)
{
	(void)most;
	ucp_worker_progress(end->worker);
	return take(&end->sent);
}

/* A receive that found its message waiting has completed already, and needs no progress. */
unsigned reap_receives(struct end *end, unsigned most)
{
	if (end->received < most)
		ucp_worker_progress(end->worker);
	return take(&end->received);
}
