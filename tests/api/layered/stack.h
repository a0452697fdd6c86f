/* Reliable datagram endpoints that libfabric's rxm and rxd build on a provider. */
#pragma once

#include <rdma/fi_tagged.h>

#include "traffic.h"

#define OUR_RXM "rustverbs;ofi_rxm"
#define STOCK_RXM "verbs;ofi_rxm"
/* Stock needs the smaller universe to fit its CQ on Soft-RoCE. */
#define BESIDE_STOCK "FI_PROVIDER=verbs,rustverbs", "FI_UNIVERSE_SIZE=16"

/* The size of each side's buffer: beyond rxm's limit for segmented messages. */
#define LARGEST 300000

/* With no name asked for, FI_PROVIDER must lead to the same stack. */
struct side *open_stack(const char *asked, const char *stack);

/* Makes each side the other's peer. */
struct pair introduce(struct side *a, struct side *b);

/* Two sides of one utility provider on ours, chosen by the hints or by FI_PROVIDER. */
struct pair layered_pair(const char *utility, bool by_hints);

/* Two sides of the named stacks, under BESIDE_STOCK. */
struct pair stacked_pair(const char *first, const char *second);

/* Both layers make progress only inside calls, so each wait turns both ends. */
void turn_both(struct side *a, struct side *b);
struct fi_cq_err_entry finish_turning(struct side *side, struct side *other, void *context);

/* Moves one tagged message, which also connects the two. */
void move_tagged(struct side *from, struct side *to, size_t len);
