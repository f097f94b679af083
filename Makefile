PORT ?= 6400
DURATION ?= 60

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
MODULE := $(TARGET)/release/libredis_lock.$(if $(filter Darwin,$(shell uname)),dylib,so)
WITH_MODULE := LOCK_MODULE="$(MODULE)"

.PHONY: build module-path server run test lint demo chaos bench

build:
	@.ci/need build
	cargo build --release --locked

module-path: build
	@echo "$(MODULE)"

server:
	@.ci/server >/dev/null

run: build server
	@.ci/need cli
	@mkdir -p target/run
	@echo "In another terminal: redis-cli -p $(PORT) LOCK.ACQUIRE stock:42 alice 30000"
	@exec "$$(.ci/server)" redis.conf --port $(PORT) --dir target/run --loadmodule "$(MODULE)"

test: build server
	$(WITH_MODULE) cargo test --workspace --locked

lint:
	@.ci/need build shellcheck
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	shellcheck .ci/run .ci/need .ci/server

demo: build server
	$(WITH_MODULE) cargo run --quiet --locked --package redis-lock-client --example flash_sale

chaos: build server
	$(WITH_MODULE) cargo run --quiet --locked --package lock-chaos -- --duration $(DURATION) \
		$(if $(SEED),--seed $(SEED)) $(if $(SETUP),--setup $(SETUP))

# 4096 clients need more files than most shells allow.
bench: build server
	ulimit -n 10000 && $(WITH_MODULE) cargo run --quiet --locked --profile driver --package lock-bench -- $(ARGS)
