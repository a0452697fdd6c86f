# Builds the benchmark program, which benches/run drives.
OUT := ../target/bench
CFLAGS ?= -O2 -g

$(OUT)/bench: $(wildcard src/* ../include/rdma/*.h) ../tests/simnic/simnic.h
	@mkdir -p $(OUT)
	$(CC) $(CPPFLAGS) $(CFLAGS) -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Werror -pthread \
		-I../include -I../tests/simnic -o $@ $(wildcard src/*.c) -lfabric -libverbs -ldl
