/* The table behind simnic(). */
#include <stdlib.h>

#include "cm.h"

static uint64_t send_completions(void)
{
	return counter_total(SEND_COMPLETIONS);
}

static uint64_t recv_completions(void)
{
	return counter_total(RECV_COMPLETIONS);
}

static struct port *port_at(uint8_t number)
{
	profile_load();
	if (number < 1 || number > profile.port_count)
		abort();
	return &profile.ports[number - 1];
}

static void set_port(uint8_t number, bool up)
{
	struct port *port = port_at(number);

	if (atomic_exchange(&port->down, !up) == !up)
		return;
	raise_everywhere(port, up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
	if (!up)
		cm_time_out(port);
	qp_for_each(resume_sends);
}

static void set_gid(uint8_t number, unsigned index, const void *bytes)
{
	union ibv_gid gid;

	port_set_gid(port_at(number), index % GID_TABLE_LENGTH, bytes ? memcpy(&gid, bytes, sizeof(gid)) : NULL);
	raise_everywhere(port_at(number), IBV_EVENT_GID_CHANGE);
}

static void break_gid(uint8_t number, unsigned index)
{
	port_at(number)->unreadable[index % GID_TABLE_LENGTH] = true;
}

static void set_lid(uint8_t number, uint16_t lid)
{
	port_at(number)->lid = lid;
	raise_everywhere(port_at(number), IBV_EVENT_LID_CHANGE);
}

static uint64_t opens(unsigned device)
{
	return device_opens[device % MAX_PORTS];
}

static void slow_last_wqe(bool on)
{
	last_wqe_is_slow = on;
}

static void excuse_full_srq(bool on)
{
	full_srq_is_excused = on;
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
	.opens = opens,
	.regions_with = regions_with,
	.qps = qp_describe_all,
	.set_gid = set_gid,
	.break_gid = break_gid,
	.set_lid = set_lid,
	.device_alloc = device_alloc,
	.device_fatal = kill_device,
	.device_vanishes = remove_device,
	.fail_qps = fail_qps,
	.fail_srqs = fail_srqs,
	.fail_cqs = fail_cqs,
	.slow_last_wqe = slow_last_wqe,
	.drop_connections = cm_drop_connections,
	.excuse_full_srq = excuse_full_srq,
	.reuse_qp_numbers = set_reuse,
	.hold_delivery = hold_delivery,
};
