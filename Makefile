PORT ?= 6400
DURATION ?= 60
PREFIX ?= /usr
SERVERS ?= redis-server=7.0 redis-server=7.2 redis-server=7.4 redis-server=8.8 valkey-server=9.1
# The module refuses these, or warns about them.
OLD_SERVERS ?= redis-server=7.0.4 redis-server=7.0.11

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
MODULE := $(TARGET)/release/libredis_lock.$(if $(filter Darwin,$(shell uname)),dylib,so)
WITH_MODULE := LOCK_MODULE="$(MODULE)"
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
PACKAGE := redis-lock-module-$(VERSION)-$(shell uname -s | tr A-Z a-z)-$(shell uname -m)

.PHONY: build module-path server run demo test test-matrix test-package chaos bench lint package install

build:
	@scripts/need build
	cargo build --release --locked

module-path: build
	@echo "$(MODULE)"

server:
	@scripts/server >/dev/null

run: build server
	@scripts/need cli
	@mkdir -p target/run
	@echo "In another terminal: redis-cli -p $(PORT) LOCK.ACQUIRE stock:42 alice 30000"
	@exec "$$(scripts/server)" redis.conf --port $(PORT) --dir target/run --loadmodule "$(MODULE)"

demo: build server
	@$(WITH_MODULE) cargo run --quiet --locked --package redis-lock-client --example flash_sale

test: build server
	@scripts/need cli python node
	$(WITH_MODULE) cargo test --workspace --locked --no-fail-fast
	$(WITH_MODULE) "$(TARGET)/debug/examples/flash_sale"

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
	@ulimit -n 10000 && $(WITH_MODULE) cargo run --quiet --locked --profile driver --package lock-bench -- $(ARGS)

lint:
	@scripts/need build shellcheck python node
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	shellcheck .ci/run .ci/test-package scripts/need scripts/server docs/examples/*.sh tests/adoption/drivers/*.sh
	target/python/bin/ruff check --no-cache docs tests
	target/python/bin/ruff format --no-cache --check docs/examples tests/adoption
	target/python/bin/mypy --strict --cache-dir target/mypy docs/examples
	for file in docs/examples/*.js tests/adoption/drivers/*.js; do node --check "$$file" || exit; done

package: build
	rm -rf "target/dist/$(PACKAGE)"
	mkdir -p "target/dist/$(PACKAGE)"
	cp -R "$(MODULE)" redis.conf README.md docs "target/dist/$(PACKAGE)/"
	tar -C target/dist --exclude __pycache__ -czf "target/dist/$(PACKAGE).tar.gz" "$(PACKAGE)"
	rm -r "target/dist/$(PACKAGE)"
	cd target/dist && sha256sum "$(PACKAGE).tar.gz" >"$(PACKAGE).tar.gz.sha256"

# Under sudo there is usually no cargo, so it installs what `make` has built. Debian's service may load code only from
# /usr/lib. `install` replaces the file rather than writing into one that a running server has mapped.
install: $(if $(and $(SUDO_USER),$(wildcard $(MODULE))),,build)
	install -d "$(DESTDIR)$(PREFIX)/lib/redis/modules" "$(DESTDIR)$(PREFIX)/share/doc/redis-lock-module"
	install -m 755 "$(MODULE)" "$(DESTDIR)$(PREFIX)/lib/redis/modules/"
	cp -R redis.conf README.md docs "$(DESTDIR)$(PREFIX)/share/doc/redis-lock-module/"
