PORT ?= 6400
DURATION ?= 60
RUNS ?= 10000000
PREFIX ?= /usr
SERVERS ?= redis-server=7.0 redis-server=7.2 redis-server=7.4 redis-server=8.8 valkey-server=9.1
# The module refuses these, or warns about them.
OLD_SERVERS ?= redis-server=7.0.4 redis-server=7.0.11

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
MODULE := $(TARGET)/release/libredis_lock.$(if $(filter Darwin,$(shell uname)),dylib,so)
CLI := $(TARGET)/release/redis-lock
WITH_MODULE := LOCK_MODULE="$(MODULE)"
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml | head -n 1)
PACKAGE := redis-lock-module-$(VERSION)-$(shell uname -s | tr A-Z a-z)-$(shell uname -m)

# One choice of packages and features, as in scripts/test, so that everything is compiled once.
CARGO_TEST := cargo test --workspace --all-features --locked

# The tests mostly wait, so a small machine can run more of them at once than it has cores.
export RUST_TEST_THREADS ?= 6
# The programs that scripts/need has chosen.
export PATH := $(CURDIR)/target/bin:$(PATH)

.PHONY: all help build cli module-path server port run demo test test-all test-clients test-fresh test-image test-matrix test-package
.PHONY: demo-spring simulate fuzz chaos bench bench-clients bench-python bench-node bench-java bench-go
.PHONY: lint lint-python lint-node lint-java lint-go portable package install test-package-rust test-package-others

all: build cli ## Build the module and redis-lock (the default)

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | while IFS='|' read -r name text; do printf '%-14s %s\n' "$$name" "$$text"; done

build: ## Build the module
	@scripts/need build
	cargo build --release --locked

cli: ## Build redis-lock
	@scripts/need build
	cargo build --release --locked --package redis-lock-cli

module-path: build
	@echo "$(MODULE)"

server:
	@scripts/need server

port:
	@PORT="$(PORT)" scripts/need port

run: port server build ## Start a server with the module (PORT=, REDIS_SERVER=)
	@scripts/need cli
	@mkdir -p target/run
	@# A copy that loads the module itself, so that CONFIG REWRITE neither changes redis.conf nor loads it twice.
	@{ cat redis.conf; echo 'loadmodule "$(MODULE)"'; } >target/run/redis.conf
	@echo "In another terminal: redis-cli -p $(PORT) LOCK.ACQUIRE stock:42 alice 30000"
	@exec "$$(scripts/server)" target/run/redis.conf --port $(PORT) --dir target/run

demo: build server ## Run a flash sale with and without locks
	@$(WITH_MODULE) cargo run --quiet --locked --package redis-lock-client --example flash_sale

demo-spring: build server ## Run a flash sale on Spring Boot and MySQL
	@scripts/need mysql
	@scripts/mvn --quiet package -DskipTests --projects example-shop --also-make
	@cd clients/java/example-shop && REDIS_SERVER="$$(../../../scripts/server)" $(WITH_MODULE) \
		java -cp "target/classes:$$(cat target/classpath)" shop.demo.FlashSale

test: server build ## Test the module, the simulator, the Rust client and redis-lock
	@scripts/need cli
	@$(WITH_MODULE) scripts/test rust

test-all: test ## Run `test`, and then test the other languages, TLS, monitoring and the shop
	@$(WITH_MODULE) scripts/test rest

test-clients: server build ## Run each library's own tests and conformance scenarios (CLIENT=python picks one)
	@scripts/build-programs lock-conformance
	$(WITH_MODULE) "$(TARGET)/debug/lock-conformance" --own-tests $(if $(CLIENT),--client $(CLIENT))

# The options are at the top of the script.
test-fresh: ## Run `run` and `test` on a source archive in a minimal Debian (ARGS=)
	scripts/test-fresh $(ARGS)

test-image: ## Build the Dockerfile on base images that are made here, and run it
	scripts/test-image

test-matrix: build ## Run the server and Rust client tests on each supported server (SERVERS=)
	@scripts/need cli openssl
	@set -e; for package in $(SERVERS); do \
		server=$$(scripts/server $$package); \
		"$$server" --version; \
		REDIS_SERVER="$$server" $(WITH_MODULE) $(CARGO_TEST) --quiet --test server -- --nocapture; \
		REDIS_SERVER="$$server" $(WITH_MODULE) $(CARGO_TEST) --quiet --test client -- --nocapture --include-ignored; \
	done
	@set -e; for package in $(OLD_SERVERS); do \
		server=$$(scripts/server $$package); \
		"$$server" --version; \
		REDIS_SERVER="$$server" $(WITH_MODULE) $(CARGO_TEST) --quiet --test server versions::; \
	done

test-package: test-package-rust test-package-others ## Install and use each part outside the checkout

test-package-rust: package server
	.ci/test-package "target/dist/$(PACKAGE).tar.gz"

test-package-others: server build
	.ci/test-python-package "$(MODULE)"
	.ci/test-node-package "$(MODULE)"
	.ci/test-go-package "$(MODULE)"
	$(WITH_MODULE) .ci/test-jars
	$(WITH_MODULE) .ci/test-starter

chaos: build server ## Run clients under faults, and check their histories (DURATION=, SEED=, SETUP=, CLIENT=)
	@scripts/build-programs lock-chaos
	@$(WITH_MODULE) "$(TARGET)/debug/lock-chaos" --duration $(DURATION) \
		$(if $(SEED),--seed $(SEED)) $(if $(SETUP),--setup $(SETUP)) $(if $(CLIENT),--client $(CLIENT))

simulate: ## Run the simulator (SEED=, STEPS=, KIND=)
	@scripts/need build
	@cargo run --quiet --locked --profile simulator --package lock-simulator -- \
		$(if $(SEED),--seed $(SEED)) $(if $(STEPS),--steps $(STEPS)) $(if $(KIND),--kind $(KIND))

# The targets have no unsafe code, so they need no sanitizer, which would need a nightly Rust.
fuzz: ## Run the fuzz targets (RUNS=)
	@scripts/need build cargo-fuzz
	@set -e; for name in commands changes values guard_file; do \
		mkdir -p "$(TARGET)/fuzz/$$name"; \
		target/tools/fuzz/bin/cargo-fuzz run --fuzz-dir tests/fuzz --target-dir "$(TARGET)" --sanitizer none $$name \
			"$(TARGET)/fuzz/$$name" -- -runs=$(RUNS) -max_len=512 -dict=tests/fuzz/words.dict -artifact_prefix="$(TARGET)/fuzz/"; \
	done

# 4096 clients need more files than most shells allow.
bench: build server ## Benchmark the module (ARGS=--quick)
	@scripts/need redis-benchmark valgrind
	@ulimit -n 10000 && $(WITH_MODULE) cargo run --quiet --locked --profile driver --package lock-bench -- $(ARGS)

bench-clients: bench-python bench-node bench-java bench-go ## Benchmark the libraries, or one with bench-python, bench-node, bench-java or bench-go

bench-python: build server
	@scripts/need python
	@$(WITH_MODULE) PYTHONPATH=clients/python/src:clients/python/tests target/python/bin/python clients/python/bench/main.py $(ARGS)

bench-node: build server
	@scripts/need node-client
	@npm --prefix clients/node run --silent build
	@$(WITH_MODULE) node clients/node/bench/main.mjs $(ARGS)

bench-java: build server
	@scripts/mvn --quiet package -DskipTests --projects redisson --also-make
	@cd clients/java/redisson && REDIS_SERVER="$$(../../../scripts/server)" $(WITH_MODULE) \
		java -cp "target/classes:$$(cat target/classpath)" redislock.redisson.Comparison $(ARGS)

bench-go: build server
	@scripts/need go
	@REDIS_SERVER="$$(scripts/server)" $(WITH_MODULE) go -C clients/go/bench run . $(ARGS)

lint-python:
	@scripts/need shellcheck python
	shellcheck .ci/test-python-package clients/python/test
	target/python/bin/ruff check --no-cache clients/python
	target/python/bin/ruff format --no-cache --check clients/python
	target/python/bin/mypy --strict --cache-dir target/mypy clients/python/src

lint-node:
	@scripts/need shellcheck node-client
	shellcheck .ci/test-node-package
	clients/node/node_modules/.bin/biome ci --error-on-warnings --colors=off
	clients/node/node_modules/.bin/tsc --noEmit --project clients/node

lint-java:
	@scripts/need shellcheck
	shellcheck scripts/mvn .ci/test-jars .ci/test-starter $(addprefix clients/java/conformance-driver/,build run)
	scripts/mvn --activate-profiles lint spotless:check test-compile

lint-go:
	@scripts/need shellcheck staticcheck
	shellcheck .ci/test-go-package
	"$$(go env GOROOT)/bin/gofmt" -d clients/go
	set -e; for module in clients/go clients/go/bench; do \
		(cd $$module && go vet ./... && "$(CURDIR)/target/tools/staticcheck/staticcheck" ./...); \
	done

lint: lint-python lint-node lint-java lint-go ## Run every formatter and linter, or some with lint-python, lint-node, lint-java or lint-go
	@scripts/need build clippy shellcheck python
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --all-features --locked -- -D warnings
	cargo fmt --manifest-path tests/fuzz/Cargo.toml --check
	cargo clippy --manifest-path tests/fuzz/Cargo.toml --target-dir "$(TARGET)" --no-default-features --locked -- -D warnings
	shellcheck .ci/run .ci/test-package $(addprefix scripts/,build-programs need server test test-fresh) scripts/*.sh
	shellcheck scripts/bootstrap-debian scripts/test-image docker/start-server $(addprefix docker/tests/,base-entrypoint start-server support.sh)
	target/python/bin/ruff check --no-cache scripts tests
	target/python/bin/ruff format --no-cache --check scripts tests/adoption

# With glibc, a build needs a C library as new as the builder's. Zig links against an older one's symbols.
GLIBC_HOST := $(filter %-linux-gnu,$(shell rustc --print host-tuple 2>/dev/null))
ifeq ($(GLIBC_HOST),)
PACKAGED := "$(MODULE)" "$(CLI)"
portable: all
else
PACKAGED := $(patsubst %,"$(TARGET)/portable/$(GLIBC_HOST)/release/%",libredis_lock.so redis-lock)
# Not from here: below its working directory, Zig gives its headers relative paths, which bindgen cannot follow.
portable:
	@scripts/need build zig
	cd src && for package in redis-lock-module redis-lock-cli; do PATH="$(CURDIR)/target/tools/zig/bin:$$PATH" \
		cargo zigbuild --release --locked --package $$package --target $(GLIBC_HOST).2.28 --target-dir "$(TARGET)/portable" || exit; \
	done
endif

package: portable ## Write a tarball for other machines into target/dist
	rm -rf "target/dist/$(PACKAGE)"
	mkdir -p "target/dist/$(PACKAGE)"
	cp -R $(PACKAGED) redis.conf README.md CHANGELOG.md docs "target/dist/$(PACKAGE)/"
	tar -C target/dist --exclude __pycache__ -czf "target/dist/$(PACKAGE).tar.gz" "$(PACKAGE)"
	rm -r "target/dist/$(PACKAGE)"
	cd target/dist && sha256sum "$(PACKAGE).tar.gz" >"$(PACKAGE).tar.gz.sha256"

# Under sudo there is usually no cargo, so it installs what `make` has built. Debian's service may load code only from
# /usr/lib. `install` replaces the file rather than writing into one that a running server has mapped.
install: $(if $(and $(SUDO_USER),$(wildcard $(MODULE)),$(wildcard $(CLI))),,all) ## Install the module, redis-lock and the manual (PREFIX=, DESTDIR=)
	install -d "$(DESTDIR)$(PREFIX)/bin" "$(DESTDIR)$(PREFIX)/lib/redis/modules" "$(DESTDIR)$(PREFIX)/share/doc/redis-lock-module"
	install -m 755 "$(MODULE)" "$(DESTDIR)$(PREFIX)/lib/redis/modules/"
	install -m 755 "$(CLI)" "$(DESTDIR)$(PREFIX)/bin/"
	cp -R redis.conf README.md CHANGELOG.md docs "$(DESTDIR)$(PREFIX)/share/doc/redis-lock-module/"
