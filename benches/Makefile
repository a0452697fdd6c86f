# Builds the benchmark program, which benches/run drives. Its twin has UCX in place of libfabric's
# RDM endpoints; UCX is the prefix of that library.
OUT := ../target/bench
CFLAGS ?= -O2 -g
UCX ?= /usr

inputs := $(wildcard src/* ../include/rdma/*.h) ../tests/simnic/simnic.h
compile = mkdir -p $(@D) && $(CC) $(CPPFLAGS) $(CFLAGS) -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Werror \
	-pthread -I../include -I../tests/simnic -o $@ $(filter-out $(1),$(wildcard src/*.c)) -ldl

$(OUT)/bench: $(inputs)
	$(call compile,src/tagged_ucx.c) -lfabric -libverbs

$(OUT)/ucx/bench: $(inputs)
	$(call compile,src/fabric_% src/raw.c src/tagged_fabric.c) -isystem $(UCX)/include -L$(UCX)/lib \
		-Wl,-rpath,$(UCX)/lib -lucp -lucs
