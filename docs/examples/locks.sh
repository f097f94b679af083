#!/usr/bin/env bash
# A reentrant lock for bash, one lock at a time. Source it, or run it to handle each line of input under a lock.
# Each function returns 0, or else: 1 the lock is busy, 2 the hold is lost, 3 any other failure.

# lock_lost counts the levels of lost holds that have not been released yet.
lock_key='' lock_ttl_ms='' lock_token='' lock_fence='' lock_depth=0 lock_lost=0

# lock_call PATTERN COMMAND... leaves the reply in lock_reply, which is empty for nil. It must match the pattern.
lock_call() {
    # Without -e, an error reply goes to stdout, apart from redis-cli's warnings. -c follows a cluster's redirections.
    lock_reply=$(redis-cli --raw -c -p "${REDIS_PORT:-6400}" "${@:2}" </dev/null) || return 3
    [[ $lock_reply =~ ^$1$ ]] && return
    if [[ $lock_reply == NOTHELD* ]]; then
        echo "lost $lock_key: $lock_reply" >&2
        lock_lost=$((lock_lost + lock_depth))
        lock_set_depth 0
        return 2
    fi
    echo "$2 failed: $lock_reply" >&2
    return 3
}

# lock_acquire KEY TTL_MS [WAIT_MS] sets lock_fence.
lock_acquire() {
    if ((lock_depth > 0)); then
        [[ $1 == "$lock_key" ]] || { echo "release $lock_key before taking $1" >&2; return 3; }
        lock_call '[0-9]+' LOCK.ACQUIRE "$lock_key" "$lock_token" "$2" DEPTH $((lock_depth + 1)) || return
        lock_set_depth $((lock_depth + 1))
        return
    fi

    lock_call '[-0-9a-f]{36}' LOCK.TOKEN || return
    lock_key=$1 lock_ttl_ms=$2 lock_token=$lock_reply
    local options=(DEPTH 1)
    # BLOCK 0 would wait for ever.
    ((${3:-0} > 0)) && options+=(BLOCK "$3")
    if ! lock_call '[0-9]*' LOCK.ACQUIRE "$lock_key" "$lock_token" "$lock_ttl_ms" "${options[@]}"; then
        # The lock may have been granted all the same.
        lock_cancel
        return 3
    fi
    # A wait that timed out leaves no place behind.
    [[ -n $lock_reply ]] || return 1
    lock_fence=$lock_reply
    lock_set_depth 1
}

lock_renew() {
    lock_require_hold || return
    lock_call '[0-9]+' LOCK.RENEW "$lock_key" "$lock_token" "$lock_ttl_ms" FENCE "$lock_fence"
}

lock_release() {
    if ((lock_depth == 0 && lock_lost > 0)); then
        lock_lost=$((lock_lost - 1))
        return 2
    fi
    lock_require_hold || return
    # Counted first, so that the next release makes up for one that fails.
    lock_set_depth $((lock_depth - 1))
    lock_call '[0-9]+' LOCK.RELEASE "$lock_key" "$lock_token" DEPTH "$lock_depth" FENCE "$lock_fence"
}

# For an EXIT trap: gives up whatever this script waits for or holds, once its background jobs have ended.
lock_cancel() {
    # Not `wait`, which would also wait for the `tee` of `exec > >(tee log)`.
    while ((lock_depth > 0)) && [[ $(jobs -pr) ]]; do sleep 0.1; done
    lock_set_depth 0
    [[ -z $lock_token ]] || lock_call '[01]' LOCK.CANCEL "$lock_key" "$lock_token"
}

lock_require_hold() {
    ((lock_depth > 0)) && return
    ((lock_lost == 0)) || return 2
    echo "no lock was acquired" >&2
    return 3
}

# On a signal without a trap, bash runs the EXIT trap at once, and its child works on. With one, it lets the child
# finish first. So a hold traps each signal that would end the script and has no trap yet.
lock_set_depth() {
    lock_depth=$1
    [[ $- != *i* ]] || return 0
    local signal traps
    traps=$(trap -p)
    for signal in HUP INT TERM PIPE ALRM USR1 USR2 ABRT XCPU XFSZ VTALRM; do
        if ((lock_depth == 0)); then
            [[ $traps != *"'lock_exit $signal'"* ]] || trap - "$signal"
        elif [[ $traps != *" SIG$signal"* ]]; then
            # shellcheck disable=SC2064
            trap "lock_exit $signal" "$signal"
        fi
    done
}

lock_exit() { exit $((128 + $(kill -l "$1"))); }

if [[ ${BASH_SOURCE[0]} == "$0" ]]; then
    trap lock_cancel EXIT
    lock_acquire report 30000 10000 || { echo "did not get report" >&2; exit 1; }
    while read -r line; do
        lock_renew || exit 1
        echo "$line: done under fence $lock_fence"
    done
    lock_release || exit 1
fi
