/* Declares a case, and says where and how it runs. */
#pragma once

/* With none of SIM, RXE and PAIR, a case runs on every single-host rig. */
enum tag {
	SIM = 1 << 0,   /* only on the simulated NIC */
	RXE = 1 << 1,   /* only in a guest, on Soft-RoCE or Soft-iWARP */
	PAIR = 1 << 2,  /* only under --pair, on both guests at once */
	LAST = 1 << 3,  /* harms the rig, so runs alone after all others */
	ALONE = 1 << 4, /* looks at the whole machine, so no case runs beside it */
	BASIC = 1 << 5, /* the stock provider passes it too; picked by --basic */
	HEAVY = 1 << 6, /* long: left out by --light, as under valgrind */
	SLOW = 1 << 7,  /* too long for `make test`: runs only under --slow */
};

struct test_case {
	const char *name;
	void (*body)(void);
	unsigned tags;
	unsigned needs;      /* of enum ability: a device that lacks one skips the case */
	const char *profile; /* on the simulated NIC with this SIMNIC_PROFILE, in a run that sets none */
	const char *env[6];  /* "NAME=value" sets, "NAME" unsets */
	int timeout;         /* seconds; 0 for the default */
	struct test_case *next;
};

void register_case(struct test_case *test);

/* TEST(name, .tags = SIM, .needs = DEV_ATOMICS, .env = {"FI_LOG_LEVEL=info"}) { ... } */
#define TEST(id, ...)                                                         \
	void case_##id(void);                                          \
	__attribute__((constructor)) static void register_##id(void)          \
	{                                                                     \
		static struct test_case test = {                              \
			.name = #id, .body = case_##id, __VA_ARGS__           \
		};                                                            \
		register_case(&test);                                         \
	}                                                                     \
	void case_##id(void)
