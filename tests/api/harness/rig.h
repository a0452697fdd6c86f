/* What the suite is running on, and its clock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "simnic/simnic.h"

bool on_sim(void);
bool has_profile(const char *name);

/* Ends the case if the simulated NIC saw a broken rule or still holds an object. */
void check_sim_clean(void);

const char *provider_name(void);
const char *test_addr(void);
const char *test_addr6(void);

/* The TCP port of this case's own name server. */
int name_server_port(void);

/* A TCP port that was free just now and lies below the ephemeral range. */
int free_port(void);

/* How long anything that must happen may take, on a busy emulated guest. */
#define PATIENCE_MS 15000

int64_t now_ms(void);
void sleep_ms(int ms);

/* Sleeps briefly; false once the deadline has passed. */
bool keep_waiting(int64_t deadline);

/* Polls until the condition holds, or fails the case. */
#define EVENTUALLY(condition)                                          \
	for (int64_t deadline_ = now_ms() + PATIENCE_MS; !(condition);) \
		if (!keep_waiting(deadline_))                          \
			FAIL("never came true: %s", #condition)
