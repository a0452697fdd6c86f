# The project's commands; `make help` lists them.

CARGO ?= cargo
library := target/release/librustverbs_fi.so
version := $(shell sed -n '/^version = /{s/.*"\(.*\)"/\1/p;q}' Cargo.toml)

# With no PREFIX, files go beside the installed libfabric, which then finds the
# provider with no setting but its name.
libfabric = $(shell pkg-config --variable=$(1) libfabric 2>/dev/null)
ifdef PREFIX
LIBDIR ?= $(PREFIX)/lib
else
PREFIX = $(or $(call libfabric,prefix),/usr)
LIBDIR ?= $(or $(call libfabric,libdir),$(realpath $(dir $(shell $(CC) -print-file-name=libfabric.so))))
endif

installed_library = $(DESTDIR)$(LIBDIR)/libfabric/librustverbs-fi.so
installed_pc = $(DESTDIR)$(LIBDIR)/pkgconfig/rustverbs.pc
installed_header = $(DESTDIR)$(PREFIX)/include/rdma/fi_ext_rustverbs.h
installed_launcher = $(DESTDIR)$(PREFIX)/bin/rustverbs-run
installed_launcher_manual = $(DESTDIR)$(PREFIX)/share/man/man1/rustverbs-run.1
installed_manual = $(DESTDIR)$(PREFIX)/share/man/man7/fi_rustverbs.7

.PHONY: all demo test check-device fabtests bench lint install uninstall deb rpm bindings header clean help

all: ## Build target/release/librustverbs_fi.so
	@ci/need build
	$(CARGO) build --release --locked

demo: all ## Run fi_info, fi_pingpong and two examples, in a guest if there is no RDMA device
	@ci/demo

test: ## Run the linters and every kind of test; STAGES="mpi pair" picks some
	@ci/test $(STAGES)

check-device: all ## Run the C suite on this machine's own RDMA device, and print a report; DEVICE picks one
	@ci/need device
	@$(MAKE) -s -j4 -C tests
	@ci/check-device --device "$(DEVICE)"

fabtests: all ## Run the long tests, with upstream's fabtests in a guest or on HOSTS="SERVER CLIENT"; SUITES picks some
	@ci/fabtests $(if $(HOSTS),--hosts $(HOSTS)) $(SUITES)
	@$(if $(HOSTS)$(SUITES),,ci/test long)

bench: all ## Measure the provider beside stock verbs and raw libibverbs
	@benches/run

lint: ## Run rustfmt, clippy and shellcheck
	@ci/test lint

# Root often has no cargo, so `sudo make install` takes the library as built.
install: $(if $(and $(SUDO_USER),$(wildcard $(library))),,all) ## Install; honours PREFIX, LIBDIR and DESTDIR
	install -D -m 644 $(library) "$(installed_library)"
	install -D -m 644 include/rdma/fi_ext_rustverbs.h "$(installed_header)"
	install -D -m 644 docs/fi_rustverbs.7 "$(installed_manual)"
	install -D -m 644 docs/rustverbs-run.1 "$(installed_launcher_manual)"
	sed "s|local installed=''|local installed='$(LIBDIR)/libfabric/librustverbs-fi.so'|" bin/rustverbs-run | \
		install -D -m 755 /dev/stdin "$(installed_launcher)"
	sed -e 's|@PREFIX@|$(PREFIX)|' -e 's|@LIBDIR@|$(LIBDIR)|' -e 's|@VERSION@|$(version)|' \
		ci/rustverbs.pc.in | install -D -m 644 /dev/stdin "$(installed_pc)"

uninstall: ## Remove what install put there
	rm -f "$(installed_library)" "$(installed_pc)" "$(installed_header)" "$(installed_manual)" \
		"$(installed_launcher)" "$(installed_launcher_manual)"

deb: ## Build a Debian package in target/debian
	@ci/deb $(version)

rpm: ## Build an RPM package in target/rpm
	@ci/rpm $(version)

bindings: ## Regenerate src/ffi/sys from the system's headers
	@ci/bindings

header: ## Regenerate include/rdma/fi_ext_rustverbs.h
	@ci/header

clean: ## Remove build output; downloads stay in their cache
	rm -rf target

help: ## List these commands
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14
