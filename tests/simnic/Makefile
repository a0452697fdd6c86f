# Builds the simulated NIC; `make check` tests its rules on raw verbs.
OUT := ../../target/simnic
CFLAGS ?= -O2 -g
STRICT := -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Werror -pthread -I.

$(OUT)/libsimnic.so: $(wildcard src/*) simnic.h
	@mkdir -p $(OUT)
	$(CC) $(CFLAGS) $(STRICT) -flto -fPIC -ftls-model=initial-exec -shared -Wl,-z,defs \
		-Wl,--version-script=src/exports.map -o $@.$$$$ $(wildcard src/*.c) && mv $@.$$$$ $@

$(OUT)/selftest: $(wildcard selftest/*) simnic.h
	@mkdir -p $(OUT)
	$(CC) $(CFLAGS) $(STRICT) -o $@ $(wildcard selftest/*.c) -libverbs -lrdmacm -ldl

.PHONY: check
check: $(OUT)/libsimnic.so $(OUT)/selftest
	LD_PRELOAD=$(abspath $<) $(OUT)/selftest
