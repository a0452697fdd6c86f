/* The connection handshake as rdma_cm shows it: request, reply, reject, disconnect. */
#include <sys/param.h>

#include "cm.h"

enum reject_reason { TIMED_OUT = 4, NO_SUCH_SERVICE = 8, BY_CONSUMER = 28 };

static void attach_data(struct cm_event *event, const void *data, size_t length, size_t padded)
{
	if (data)
		memcpy(event->private_data, data, length);
	event->rdma.param.conn.private_data = event->private_data;
	event->rdma.param.conn.private_data_len = profile.iwarp ? length : padded;
}

static void end(struct cm_id *id)
{
	if (id->peer)
		id->peer->peer = NULL;
	id->peer = NULL;
	id->state = CM_ENDED;
}

static void deliver_reject(struct cm_id *to, enum reject_reason reason, const void *data,
			   size_t length)
{
	int stream_error = reason == NO_SUCH_SERVICE ? -ECONNREFUSED : -ECONNRESET;
	struct cm_event *event =
		cm_new_event(to, RDMA_CM_EVENT_REJECTED, profile.iwarp ? stream_error : (int)reason);

	attach_data(event, data, length, REJECT_BYTES);
	cm_post(event);
	end(to);
}

static void reject_peer(struct cm_id *id, enum reject_reason reason, const void *data, size_t length)
{
	if (id->peer)
		deliver_reject(id->peer, reason, data, length);
	end(id);
}

static int check_parameters(const struct cm_id *id, const struct rdma_conn_param *param,
			    size_t room)
{
	if (!param)
		return id->rdma.qp ? 0 : violation(EINVAL, "a connection needs a QP or its number");
	if (param->private_data_len > room && !profile.iwarp)
		return violation(EINVAL, "%u bytes of private data where %zu fit",
				 param->private_data_len, room);
	if ((param->responder_resources > MAX_RD_ATOMIC &&
	     param->responder_resources != RDMA_MAX_RESP_RES) ||
	    (param->initiator_depth > MAX_RD_ATOMIC && param->initiator_depth != RDMA_MAX_INIT_DEPTH))
		return violation(EINVAL, "a connection asks for more reads than the device allows");
	return 0;
}

static const struct rdma_conn_param default_parameters = {
	.responder_resources = RDMA_MAX_RESP_RES,
	.initiator_depth = RDMA_MAX_INIT_DEPTH,
	.retry_count = 7,
	.rnr_retry_count = 7,
};

/* Hands this side's parameters to the peer, and returns the event that announces them. */
static struct cm_event *offer(struct cm_id *id, const struct rdma_conn_param *param,
			      enum rdma_cm_event_type type, size_t padded)
{
	const struct ibv_qp *qp = id->rdma.qp;
	struct cm_id *peer = id->peer;
	struct cm_event *event = cm_new_event(peer, type, 0);

	id->qp_num = qp ? qp->qp_num : param->qp_num;
	peer->peer_psn = id->psn;
	peer->remote_ece = id->local_ece;
	peer->offer = (struct rdma_conn_param){
		.responder_resources = MIN(param->initiator_depth, MAX_RD_ATOMIC),
		.initiator_depth = MIN(param->responder_resources, MAX_RD_ATOMIC),
		.flow_control = param->flow_control,
		.retry_count = id->retry_count,
		.rnr_retry_count = MIN(param->rnr_retry_count, 7),
		.srq = qp ? qp->srq != NULL : param->srq,
		.qp_num = id->qp_num,
	};
	event->rdma.param.conn = peer->offer;
	attach_data(event, param->private_data, param->private_data_len, padded);
	return event;
}

static size_t request_room(const struct cm_id *id)
{
	return REQUEST_BYTES - (id->source.any.sa_family == AF_IB ? 0 : IP_HEADER_BYTES);
}

static void deliver_request(struct cm_id *id, struct cm_id *listener,
			    const struct rdma_conn_param *param)
{
	struct cm_id *passive = cm_new_id(listener->rdma.channel, listener->rdma.context, id->rdma.ps);

	passive->state = CM_REQUEST_RECEIVED;
	passive->passive = true;
	passive->source = id->destination;
	passive->destination = id->source;
	/* The kernel learns an AF_IB requester's GID from the path, and its port from nowhere. */
	if (id->source.any.sa_family == AF_IB)
		passive->destination.ib.sib_sid = passive->destination.ib.sib_sid_mask = 0;
	passive->pkey = id->pkey;
	passive->port = id->peer_port;
	passive->peer_port = id->port;
	passive->tos = id->tos;
	passive->retry_count = id->retry_count = MIN(param->retry_count, 7);
	passive->peer = id;
	id->peer = passive;

	struct cm_event *event = offer(id, param, RDMA_CM_EVENT_CONNECT_REQUEST, request_room(id));

	event->rdma.listen_id = &listener->rdma;
	cm_post(event);
}

static int connect_id(struct cm_id *id, const struct rdma_conn_param *param)
{
	if (id->rdma.qp_type != IBV_QPT_RC)
		return EOPNOTSUPP;
	if (id->state != CM_ROUTE_RESOLVED)
		return violation(EINVAL, "rdma_connect: the id has no route, or has connected before");
	if (check_parameters(id, param, request_room(id)))
		return EINVAL;

	struct cm_id *listener = cm_find_listener(id);

	id->state = CM_REQUEST_SENT;
	if (id->port->down || id->peer_port->down) {
		cm_raise(id, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
		end(id);
	} else if (listener) {
		deliver_request(id, listener, param ?: &default_parameters);
	} else {
		deliver_reject(id, NO_SUCH_SERVICE, NULL, 0);
	}
	return 0;
}

int rdma_connect(struct rdma_cm_id *rdma, struct rdma_conn_param *param)
{
	struct cm_id *id = cm_enter(rdma, SIMNIC_rdma_connect);

	return id ? cm_leave_awaiting(id, connect_id(id, param)) : -1;
}

/* The peer can end a handshake at any moment, so a call that finds it ended breaks no rule. */
static int expect_state(const struct cm_id *id, enum cm_state state, const char *call)
{
	if (id->state == state)
		return 0;
	return id->state == CM_ENDED ? EINVAL : violation(EINVAL, "%s: out of turn", call);
}

/* iWARP has no third message: the reply establishes both sides. */
static int accept_stream(struct cm_id *id, const struct rdma_conn_param *param)
{
	struct cm_event *reply = offer(id, param, RDMA_CM_EVENT_ESTABLISHED, 0);
	int error = cm_start_stream(id);

	if (error) {
		heap_free(reply);
		reject_peer(id, BY_CONSUMER, NULL, 0);
		return error;
	}
	cm_post(reply);
	cm_raise(id, RDMA_CM_EVENT_ESTABLISHED, 0);
	return 0;
}

static int accept_id(struct cm_id *id, const struct rdma_conn_param *given)
{
	struct rdma_conn_param param = given ? *given : default_parameters;
	int error = expect_state(id, CM_REQUEST_RECEIVED, "rdma_accept");

	if (error || (error = check_parameters(id, given, REPLY_BYTES)))
		return error;
	if (param.responder_resources == RDMA_MAX_RESP_RES)
		param.responder_resources = id->offer.responder_resources;
	if (param.initiator_depth == RDMA_MAX_INIT_DEPTH)
		param.initiator_depth = id->offer.initiator_depth;
	id->offer.responder_resources = param.responder_resources;
	id->offer.initiator_depth = param.initiator_depth;
	if ((error = cm_ready_qp(id)))
		return error;
	if (profile.iwarp)
		return accept_stream(id, &param);
	id->state = CM_REPLY_SENT;
	id->peer->state = CM_REPLY_RECEIVED;
	cm_post(offer(id, &param, RDMA_CM_EVENT_CONNECT_RESPONSE, REPLY_BYTES));
	return 0;
}

int rdma_accept(struct rdma_cm_id *rdma, struct rdma_conn_param *param)
{
	struct cm_id *id = cm_enter(rdma, SIMNIC_rdma_accept);

	return id ? cm_leave_awaiting(id, accept_id(id, param)) : -1;
}

static int establish(struct cm_id *id)
{
	int error = expect_state(id, CM_REPLY_RECEIVED, "rdma_establish");

	if (error)
		return error;
	id->state = id->peer->state = CM_ESTABLISHED;
	cm_raise(id->peer, RDMA_CM_EVENT_ESTABLISHED, 0);
	return 0;
}

int rdma_establish(struct rdma_cm_id *rdma)
{
	struct cm_id *id = cm_enter(rdma, SIMNIC_rdma_establish);

	if (!id)
		return -1;
	return cm_leave(rdma->qp ? violation(EINVAL, "rdma_establish: the id has a QP") : establish(id));
}

int cm_finish_connecting(struct cm_id *id)
{
	int error = cm_ready_qp(id);

	if (error || (error = establish(id)))
		cm_fail_qp(id);
	return error;
}

int rdma_reject(struct rdma_cm_id *rdma, const void *data, uint8_t length)
{
	struct cm_id *id = cm_enter(rdma, SIMNIC_rdma_reject);

	if (!id)
		return -1;
	if (length > REJECT_BYTES && !profile.iwarp)
		return cm_leave(violation(EINVAL, "rdma_reject: too much private data"));
	if (id->state < CM_REQUEST_SENT || id->state > CM_REPLY_RECEIVED)
		return cm_leave(EINVAL);
	reject_peer(id, BY_CONSUMER, data, length);
	return cm_leave(0);
}

/* The time-wait state, a second or so on a fabric, ends at once. */
static void close_connection(struct cm_id *id)
{
	cm_raise(id, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0);
	end(id);
}

/* The side that asks first hears nothing until the other side disconnects or goes away. */
static void disconnect(struct cm_id *id)
{
	struct cm_id *peer = id->peer;

	if (profile.iwarp) {
		cm_end_stream(id);
	} else if (id->state == CM_ESTABLISHED) {
		id->state = CM_DISCONNECT_SENT;
		peer->state = CM_DISCONNECT_RECEIVED;
		cm_raise(peer, RDMA_CM_EVENT_DISCONNECTED, 0);
	} else if (id->state == CM_DISCONNECT_RECEIVED) {
		if (peer) {
			cm_raise(peer, RDMA_CM_EVENT_DISCONNECTED, 0);
			close_connection(peer);
		}
		close_connection(id);
	}
}

int rdma_disconnect(struct rdma_cm_id *rdma)
{
	struct cm_id *id = cm_enter(rdma, SIMNIC_rdma_disconnect);

	if (!id)
		return -1;
	int error = cm_fail_qp(id);

	if (error || id->state < CM_REQUEST_SENT)
		return cm_leave(error ?: EINVAL);
	disconnect(id);
	return cm_leave(0);
}

void cm_abandon(struct cm_id *id)
{
	if (id->state >= CM_ESTABLISHED)
		disconnect(id);
	else
		reject_peer(id, id->state == CM_REQUEST_SENT ? TIMED_OUT : BY_CONSUMER, NULL, 0);
	end(id);
}

void cm_drop_connections(bool passive_side)
{
	struct cm_id *id;

	cm_lock();
	LIST_FOREACH(id, &cm_ids, all) {
		if (id->state != CM_ESTABLISHED || id->passive != passive_side)
			continue;
		qp_force_error(id->qp_num);
		if (profile.iwarp)
			continue;
		cm_abandon(id);
		cm_raise(id, RDMA_CM_EVENT_DISCONNECTED, 0);
	}
	cm_leave(0);
}

void cm_time_out(const struct port *down)
{
	struct cm_id *id;

	cm_lock();
	LIST_FOREACH(id, &cm_ids, all) {
		if ((id->state != CM_REQUEST_SENT && id->state != CM_REPLY_SENT) ||
		    (id->port != down && id->peer_port != down))
			continue;
		cm_raise(id, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
		if (id->peer)
			id->peer->state = CM_ENDED;
		end(id);
	}
	cm_leave(0);
}
