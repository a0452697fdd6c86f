/* The table behind simnic(). */
#include "cm.h"

static uint64_t send_completions(void)
{
	return counter_total(SEND_COMPLETIONS);
}

static uint64_t recv_completions(void)
{
	return counter_total(RECV_COMPLETIONS);
}

static void set_port(uint8_t number, bool up)
{
	profile_load();
	struct port *port = port_by_number(number);

	if (!port || atomic_exchange(&port->down, !up) == !up)
		return;
	raise_everywhere((struct ibv_async_event){
		.element.port_num = number,
		.event_type = up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR,
	});
	qp_for_each(resume_sends);
}

static void device_fatal(void)
{
	if (atomic_exchange(&device_dead, true))
		return;
	/* Sends that wait for a receive must flush, not time out on a peer that failed first. */
	bool was_held = atomic_exchange(&delivery_held, true);

	qp_for_each(qp_force_error);
	delivery_held = was_held;
	raise_everywhere((struct ibv_async_event){ .event_type = IBV_EVENT_DEVICE_FATAL });
	cm_remove_device();
}

static void set_reuse(bool on)
{
	reuse_qp_numbers = on;
}

static void hold_delivery(bool on)
{
	delivery_held = on;
	if (!on)
		qp_for_each(resume_sends);
}

const struct simnic simnic_control = {
	.has_profile = profile_has,
	.fail_nth = arm_failure,
	.failed_call = failed_call,
	.calls = call_total,
	.send_completions = send_completions,
	.recv_completions = recv_completions,
	.live = live_total,
	.heap_bytes = heap_total,
	.allocations = allocation_total,
	.violations = violation_total,
	.set_port = set_port,
	.device_fatal = device_fatal,
	.drop_connections = cm_drop_connections,
	.reuse_qp_numbers = set_reuse,
	.hold_delivery = hold_delivery,
};
