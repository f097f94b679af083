PORT ?= 6400
DURATION ?= 60
PREFIX ?= /usr
SERVERS ?= redis-server=7.0 redis-server=7.2 redis-server=7.4 redis-server=8.8 valkey-server=9.1
# The module refuses these, or warns about them.
OLD_SERVERS ?= redis-server=7.0.4 redis-server=7.0.11

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
MODULE := $(TARGET)/release/libredis_lock.$(if $(filter Darwin,$(shell uname)),dylib,so)
WITH_MODULE := LOCK_MODULE="$(MODULE)"
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml | head -n 1)
PACKAGE := redis-lock-module-$(VERSION)-$(shell uname -s | tr A-Z a-z)-$(shell uname -m)

# The programs that scripts/need has chosen.
export PATH := $(CURDIR)/target/bin:$(PATH)

.PHONY: build module-path server port run demo test test-fresh test-matrix test-package chaos bench lint portable package install

build:
	@scripts/need build
	cargo build --release --locked

module-path: build
	@echo "$(MODULE)"

server:
	@scripts/need server

port:
	@PORT="$(PORT)" scripts/need port

run: port server build
	@scripts/need cli
	@mkdir -p target/run
	@# A copy that loads the module itself, so that CONFIG REWRITE neither changes redis.conf nor loads it twice.
	@{ cat redis.conf; echo 'loadmodule "$(MODULE)"'; } >target/run/redis.conf
	@echo "In another terminal: redis-cli -p $(PORT) LOCK.ACQUIRE stock:42 alice 30000"
	@exec "$$(scripts/server)" target/run/redis.conf --port $(PORT) --dir target/run

demo: build server
	@$(WITH_MODULE) cargo run --quiet --locked --package redis-lock-client --example flash_sale

test: server build
	@scripts/need cli python node monitoring
	@scripts/old-module >/dev/null
	$(WITH_MODULE) cargo test --workspace --locked --no-fail-fast
	$(WITH_MODULE) "$(TARGET)/debug/examples/flash_sale"

# The options are at the top of the script.
test-fresh:
	scripts/test-fresh $(ARGS)

test-matrix: build
	@scripts/need cli
	@set -e; for package in $(SERVERS); do \
		server=$$(scripts/server $$package); \
		"$$server" --version; \
		REDIS_SERVER="$$server" $(WITH_MODULE) cargo test --quiet --workspace --locked --test server --test client -- --nocapture; \
	done
	@set -e; for package in $(OLD_SERVERS); do \
		server=$$(scripts/server $$package); \
		"$$server" --version; \
		REDIS_SERVER="$$server" $(WITH_MODULE) cargo test --quiet --workspace --locked --test server versions::; \
	done

test-package: package server
	.ci/test-package "target/dist/$(PACKAGE).tar.gz"

chaos: build server
	@$(WITH_MODULE) cargo run --quiet --locked --package lock-chaos -- --duration $(DURATION) \
		$(if $(SEED),--seed $(SEED)) $(if $(SETUP),--setup $(SETUP))

# 4096 clients need more files than most shells allow.
bench: build server
	@scripts/need redis-benchmark valgrind
	@ulimit -n 10000 && $(WITH_MODULE) cargo run --quiet --locked --profile driver --package lock-bench -- $(ARGS)

lint:
	@scripts/need build clippy shellcheck python node
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	shellcheck .ci/run .ci/test-package scripts/need scripts/old-module scripts/server scripts/test-fresh scripts/*.sh \
		docs/examples/*.sh tests/adoption/drivers/*.sh
	target/python/bin/ruff check --no-cache docs scripts tests
	target/python/bin/ruff format --no-cache --check docs/examples scripts tests/adoption
	target/python/bin/mypy --strict --cache-dir target/mypy docs/examples
	for file in docs/examples/*.js tests/adoption/drivers/*.js; do node --check "$$file" || exit; done

# With glibc, a build needs a C library as new as the builder's. Zig links against an older one's symbols.
GLIBC_HOST := $(filter %-linux-gnu,$(shell rustc --print host-tuple 2>/dev/null))
ifeq ($(GLIBC_HOST),)
PACKAGED_MODULE := $(MODULE)
portable: build
else
PACKAGED_MODULE := $(TARGET)/$(GLIBC_HOST)/release/libredis_lock.so
# Not from here: below its working directory, Zig gives its headers relative paths, which bindgen cannot follow.
portable:
	@scripts/need build zig
	cd src && PATH="$(CURDIR)/target/tools/zig/bin:$$PATH" \
		cargo zigbuild --release --locked --target $(GLIBC_HOST).2.28 --target-dir "$(TARGET)"
endif

package: portable
	rm -rf "target/dist/$(PACKAGE)"
	mkdir -p "target/dist/$(PACKAGE)"
	cp -R "$(PACKAGED_MODULE)" redis.conf README.md docs "target/dist/$(PACKAGE)/"
	tar -C target/dist --exclude __pycache__ -czf "target/dist/$(PACKAGE).tar.gz" "$(PACKAGE)"
	rm -r "target/dist/$(PACKAGE)"
	cd target/dist && sha256sum "$(PACKAGE).tar.gz" >"$(PACKAGE).tar.gz.sha256"

# Under sudo there is usually no cargo, so it installs what `make` has built. Debian's service may load code only from
# /usr/lib. `install` replaces the file rather than writing into one that a running server has mapped.
install: $(if $(and $(SUDO_USER),$(wildcard $(MODULE))),,build)
	install -d "$(DESTDIR)$(PREFIX)/lib/redis/modules" "$(DESTDIR)$(PREFIX)/share/doc/redis-lock-module"
	install -m 755 "$(MODULE)" "$(DESTDIR)$(PREFIX)/lib/redis/modules/"
	cp -R redis.conf README.md docs "$(DESTDIR)$(PREFIX)/share/doc/redis-lock-module/"
