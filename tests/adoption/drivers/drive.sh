#!/usr/bin/env bash
# Runs one call of the example per line of input.
set -u
# shellcheck source=docs/examples/locks.sh
source docs/examples/locks.sh

answers=(ok busy lost failed)
while read -r name wait_ms; do
    case $name in
    token) echo "$lock_token"; continue ;;
    fence) echo "$lock_fence"; continue ;;
    acquire) lock_acquire report 300000 "$wait_ms" ;;
    *) "lock_$name" ;;
    esac
    echo "${answers[$?]}"
done
