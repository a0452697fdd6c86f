/* Lets the cases use, with the headers of libfabric 2, what programs for libfabric 1 still do. */
#pragma once

#include <stddef.h>

#include <rdma/fi_domain.h>

#if FI_MAJOR_VERSION >= 2
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
/* FI_ATOMIC_OP_LAST and FI_DATATYPE_LAST have left their enumerations. */
#pragma GCC diagnostic ignored "-Wenum-compare"

/* These carry a warning that no option turns off. */
#undef FI_MR_UNSPEC
#undef FI_MR_BASIC
#undef FI_MR_SCALABLE
#undef FI_LOCAL_MR
#undef FI_REG_MR
#undef FI_ORDER_NONE
#undef FI_ORDER_STRICT
#undef FI_ORDER_DATA
#define FI_MR_UNSPEC 0
#define FI_MR_BASIC (1 << 0)
#define FI_MR_SCALABLE (1 << 1)
#define FI_LOCAL_MR (1ULL << 55)
#define FI_REG_MR (1ULL << 59)
#define FI_ORDER_NONE 0ULL
#define FI_ORDER_STRICT 0x1ff
#define FI_ORDER_DATA (1ULL << 16)
#endif

#ifndef container_of
#define container_of(pointer, type, field) ((type *)((char *)(pointer) - offsetof(type, field)))
#endif
