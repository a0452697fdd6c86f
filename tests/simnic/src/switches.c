/* Reads SIMNIC_PROFILE: single habits, and the drivers that are sets of them. */
#include <stdio.h>
#include <stdlib.h>

#include "profile.h"

#define SWITCH_ROW(field, name) { name, &profile.field },
static const struct {
	const char *name;
	bool *value;
} switches[] = { PROFILE_SWITCHES(SWITCH_ROW) };

/* README.md says where in each driver's source these come from. Zero keeps the default. */
static const struct driver {
	const char *name;
	/* The link applies unless the profile names another. */
	const char *link, *habits;
	struct limits limits;
} drivers[] = {
	{ "bnxt_re", "roce-mixed",
	  "silent-errno,flush-unsignalled,fragile-resize,no-resize,no-multicast,dmabuf,bad-gid",
	  { .vendor = 0x14e4, .sge = 6, .inline_data = 96 } },
	{ "irdma", "iwarp", "no-srq,no-atomics,flush-unsignalled,lazy-flush,reflush,dmabuf",
	  { .vendor = 0x8086, .sge = 13, .inline_data = 101, .cqe = 1048574 } },
	{ "cxgb4", "iwarp", "one-read-sge,no-resize,flush-unsignalled,refuse-late-posts",
	  { .vendor = 0x1425, .sge = 4, .inline_data = 280, .wr = 8190, .cqe = 65518 } },
	{ "qedr", "roce-mixed", "no-ud,no-resize,flush-unsignalled,no-last-wqe",
	  { .vendor = 0x1077, .sge = 4, .inline_data = 256 } },
	{ "mlx5", "roce-mixed", "ece,odp,dmabuf,bad-gid", { .vendor = 0x02c9 } },
	{ "hfi1", "ib", "no-inline", { .vendor = 0x1175, .wr = 0x3fff, .cqe = 0x2fffff } },
	{ "siw", "iwarp", "one-read-sge,no-resize,lazy-flush,sends-overtake,needs-sge",
	  { .vendor = 0x626d74, .sge = 6, .inline_data = 80, .cqe = 3276800 } },
};
static const struct driver *driver;

static bool is_named(const char *name, const char *word, size_t length)
{
	return strlen(name) == length && !memcmp(name, word, length);
}

static bool *switch_named(const char *word, size_t length)
{
	for (size_t i = 0; i < sizeof(switches) / sizeof(*switches); i++)
		if (is_named(switches[i].name, word, length))
			return switches[i].value;
	return NULL;
}

/* A misspelt profile ends the process, since the run would otherwise test the wrong device. */
static const struct driver *driver_named(const char *word, size_t length)
{
	for (size_t i = 0; i < sizeof(drivers) / sizeof(*drivers); i++)
		if (is_named(drivers[i].name, word, length))
			return &drivers[i];
	fprintf(stderr, "simnic: no profile is named %.*s\n", (int)length, word);
	abort();
}

static void turn_on(const char *list)
{
	while (list && *(list += strspn(list, ","))) {
		size_t length = strcspn(list, ",");
		bool *value = switch_named(list, length);

		if (value)
			*value = true;
		else
			driver = driver_named(list, length);
		list += length;
	}
}

static void set_limits(struct limits given)
{
	profile.max = (struct limits){
		.vendor = given.vendor ?: 0xffffff,
		.sge = profile.one_sge ? 1 : given.sge ?: MAX_SGE,
		.inline_data = given.inline_data ?: 512,
		.wr = given.wr ?: 32768,
		.cqe = profile.small_cq ? 1023 : given.cqe ?: (1 << 22) - 1,
	};
	profile.max_read_sge = profile.one_read_sge ? 1 : profile.max.sge;
}

void read_switches(void)
{
	turn_on(getenv("SIMNIC_PROFILE"));
	if (driver) {
		turn_on(driver->habits);
		if (!(profile.roce_v2 || profile.roce_v1 || profile.roce_mixed || profile.ib ||
		      profile.ib_grh || profile.iwarp))
			turn_on(driver->link);
	}
	if (profile.iwarp)
		turn_on(driver ? "no-ud,no-atomics,no-last-wqe" : "no-ud,no-atomics,no-last-wqe,one-read-sge");
	profile.no_multicast |= profile.no_ud;
	profile.infiniband = profile.ib || profile.ib_grh;
	profile.roce_v2 = !profile.infiniband && !profile.roce_v1 && !profile.iwarp;
	set_limits(driver ? driver->limits : (struct limits){ 0 });
}

bool profile_has(const char *name)
{
	const bool *value = switch_named(name, strlen(name));

	profile_load();
	return value ? *value : driver && !strcmp(driver->name, name);
}
