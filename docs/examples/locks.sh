#!/usr/bin/env bash
# A reentrant lock for bash, one lock at a time. Source it, or run it to handle each line of input under a lock.
# Each function returns 0, or else: 1 the lock is busy, 2 the hold is lost, 3 any other failure.

lock_key='' lock_ttl_ms='' lock_token='' lock_fence='' lock_depth=0

# Leaves the reply in lock_reply, which is empty for nil.
lock_call() {
    # Without -e, redis-cli exits with 0 after an error reply. -c follows a cluster's redirections.
    lock_reply=$(redis-cli -e -c -p "${REDIS_PORT:-6400}" "$@" 2>&1 </dev/null) && return
    if [[ $lock_reply == NOTHELD* ]]; then
        echo "lost $lock_key: $lock_reply" >&2
        return 2
    fi
    echo "$1 failed: $lock_reply" >&2
    return 3
}

# lock_acquire KEY TTL_MS [WAIT_MS] sets lock_fence.
lock_acquire() {
    if ((lock_depth > 0)); then
        [[ $1 == "$lock_key" ]] || { echo "release $lock_key before taking $1" >&2; return 3; }
        lock_call LOCK.ACQUIRE "$lock_key" "$lock_token" "$2" DEPTH $((lock_depth + 1)) || return
        lock_depth=$((lock_depth + 1))
        return
    fi

    lock_call LOCK.TOKEN || return
    lock_key=$1 lock_ttl_ms=$2 lock_token=$lock_reply
    local options=(DEPTH 1)
    # BLOCK 0 would wait for ever.
    ((${3:-0} > 0)) && options+=(BLOCK "$3")
    if ! lock_call LOCK.ACQUIRE "$lock_key" "$lock_token" "$lock_ttl_ms" "${options[@]}"; then
        # The lock may have been granted all the same.
        lock_cancel
        return 3
    fi
    # A wait that timed out leaves no place behind.
    [[ -n $lock_reply ]] || return 1
    lock_fence=$lock_reply lock_depth=1
}

lock_renew() {
    lock_require_hold || return
    lock_call LOCK.RENEW "$lock_key" "$lock_token" "$lock_ttl_ms" FENCE "$lock_fence"
}

lock_release() {
    lock_require_hold || return
    # Counted first, so that the next release makes up for one that fails.
    lock_depth=$((lock_depth - 1))
    lock_call LOCK.RELEASE "$lock_key" "$lock_token" DEPTH "$lock_depth" FENCE "$lock_fence"
}

# Gives up whatever this script waits for or holds: for an EXIT trap.
lock_cancel() {
    lock_depth=0
    [[ -z $lock_token ]] || lock_call LOCK.CANCEL "$lock_key" "$lock_token"
}

lock_require_hold() {
    ((lock_depth > 0)) || { echo "no lock was acquired" >&2; return 3; }
}

if [[ ${BASH_SOURCE[0]} == "$0" ]]; then
    trap lock_cancel EXIT
    lock_acquire report 30000 10000 || { echo "did not get report" >&2; exit 1; }
    while read -r line; do
        lock_renew || exit 1
        echo "$line: done under fence $lock_fence"
    done
    lock_release || exit 1
fi
