/* What the simulated NIC's own tests share: cases, checks and a pair of QPs on raw verbs. */
#ifndef SELFTEST_H
#define SELFTEST_H

#include <arpa/inet.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "simnic.h"

/* A case runs in its own process. It must break exactly the number of rules that it states. */
#define CASE(name, profile, violations)                                                            \
	static void name(void);                                                                    \
	__attribute__((constructor)) static void add_##name(void)                                  \
	{                                                                                          \
		add_case(#name, name, profile, violations);                                        \
	}                                                                                          \
	static void name(void)

#define REQUIRE(condition)                                                                         \
	((condition) ? (void)0 : (printf("%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(1)))

#define DEPTH 4
#define QKEY 0x1234
#define ALL_ACCESS                                                                                 \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |               \
	 IBV_ACCESS_REMOTE_ATOMIC)

struct end {
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	_Alignas(8) char memory[2048];
};

extern const struct simnic *nic;
extern struct ibv_pd *pd;
extern struct end a, b;

void add_case(const char *name, void (*run)(void), const char *profile, unsigned violations);

void open_end(struct end *end, enum ibv_qp_type type, struct ibv_srq *srq);
void close_end(struct end *end);
void set_state(struct end *end, enum ibv_qp_state state);
struct ibv_ah_attr route_to_self(int gid_index);
void connect_ends(struct end *first, struct end *second);
/* Each opens a and b and readies them to send. */
void rc_pair(void);
void ud_pair(void);

int post_receive(struct end *end, uint64_t id, uint32_t length);
int post(struct end *end, uint32_t length, struct ibv_send_wr wr);
int post_message(struct end *end, uint64_t id, uint32_t length, unsigned flags);
struct ibv_wc expect(struct end *end, uint64_t id, enum ibv_wc_status status);
bool is_idle(struct end *end);
bool is_readable(int fd);
void expect_async(enum ibv_event_type type);

#endif
