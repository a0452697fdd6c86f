# Builds each example into target/examples. They link only libfabric.

OUT ?= ../target/examples
CFLAGS ?= -O2 -g

all: $(patsubst %.c,$(OUT)/%,$(wildcard *.c))
.PHONY: all

$(OUT)/%: %.c setup.h $(wildcard ../include/rdma/*.h)
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -Wall -Wextra -Werror -pthread -I../include $(CPPFLAGS) $(CFLAGS) \
		$(LDFLAGS) -o $@ $< -lfabric
