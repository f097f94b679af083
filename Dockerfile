# The official Redis or Valkey image, with the module and redis-lock. See "In a container" in docs/operations.md.
#
#   docker build --tag redis-lock .
#   docker build --tag valkey-lock --build-arg BASE=valkey/valkey:9 .
ARG BASE=redis:8

# What is built here needs a glibc as new as this stage's, so it stays on the oldest Debian that those images use.
FROM rust:1-slim-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends libclang-dev
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package redis-lock-module --package redis-lock-cli \
    && install -D target/release/libredis_lock.so /out/lib/redis/modules/libredis_lock.so \
    && install -D target/release/redis-lock /out/bin/redis-lock \
    && install -D docker/start-server /out/local/libexec/start-server

# The entrypoint, command and user stay the base image's.
FROM $BASE
COPY --from=build /out/ /usr/
# start-server takes the server's own path: Redis 8's entrypoint gives up root only for a program at that path.
RUN redis-lock --version || { echo "BASE needs the glibc of Debian 12 or later. Alpine has no glibc." >&2; exit 1; }; \
    server=$(readlink -f /usr/local/bin/redis-server) \
    && mv "$server" /usr/local/libexec/ \
    && mv /usr/local/libexec/start-server "$server" \
    && redis-server --version
# For the restart guard's file. Newer base images declare no volume.
VOLUME /data
