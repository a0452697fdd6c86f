# Builds the integration suite: every C file under api/, as one program.

OUT ?= ../target/tests
CFLAGS ?= -O1 -g
FLAGS := -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Werror -MMD -MP -Iapi -I../include -I.

SOURCES := $(sort $(shell find api -name '*.c'))
OBJECTS := $(SOURCES:api/%.c=$(OUT)/obj/%.o)
PROGRAMS := $(patsubst $(OUT)/lib%,$(OUT)/lib%.so,$(patsubst programs/%.c,$(OUT)/%,$(wildcard programs/*.c)))

all: $(OUT)/api $(PROGRAMS)
.PHONY: all

# The directories are prerequisites so that removing a file relinks; -rdynamic names
# the functions in a failure's backtrace.
$(OUT)/api: $(OBJECTS) $(sort $(dir $(SOURCES)))
	$(CC) $(LDFLAGS) -rdynamic -o $@ $(OBJECTS) -lfabric -libverbs -lrdmacm -lpthread -ldl

$(OUT)/obj/%.o: api/%.c Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

# Programs that cases start, which must not be linked with libfabric.
$(OUT)/%: programs/%.c Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $< -ldl

$(OUT)/lib%.so: programs/lib%.c Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -shared -fPIC -o $@ $<

-include $(OBJECTS:.o=.d)
