/* Other processes of a case, here or on the other guest, and a byte channel to each. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct peer {
	int fd;
	pid_t pid;
};

/*
 * Runs body in a new process, which then tidies up as a case does. Call it before
 * the first libfabric call: open devices do not survive fork. The simulated NIC
 * carries no traffic between processes.
 */
struct peer spawn(void (*body)(struct peer parent));

/* Waits for the process to end, and fails unless it passed. */
void join(struct peer child);

/* Ends the process with SIGKILL and waits until it is gone. */
void kill_peer(struct peer child);

void tell(struct peer to, const void *bytes, size_t len);
void hear(struct peer from, void *bytes, size_t len);

/* Returns once both ends have called it. */
void meet(struct peer other);

/* In a PAIR case: which guest this is, and the other's address and channel. */
enum role { SINGLE, SERVER, CLIENT };
extern enum role role;
extern struct peer other_guest;
const char *other_addr(void);

/* For the runner: joins the two guests' processes of one case. */
void link_guests(int port);
