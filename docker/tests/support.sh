# shellcheck shell=bash
# For the image's tests. They set $work to a directory, and define `cli`, which runs redis-cli against $port.

# Below the range that the kernel gives to outgoing connections.
port=$((10000 + RANDOM % 2000))
while (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do port=$((port + 1)); done

fail() {
    cat "${work:?}/log" >&2
    echo "FAILED: $1" >&2
    exit 1
}

# expect PATTERN COMMAND... matches all that the command prints.
expect() {
    local output
    output=$("${@:2}" 2>&1) || true
    [[ $output =~ ^$1$ ]] || fail "${*:2} printed '$output', not '$1'"
}

# start COMMAND... runs it in the background as $started, and waits until its server answers.
start() {
    local deadline=$((SECONDS + 60))
    "$@" &>"$work/log" &
    started=$!
    until [[ $(cli PING 2>/dev/null) == PONG ]]; do
        { kill -0 "$started" 2>/dev/null && ((SECONDS < deadline)); } || fail "no server came from: $*"
        sleep 0.05
    done
}

stop() {
    cli SHUTDOWN NOSAVE
    wait "$started" || fail "the server's exit code was $?"
    started=
}

server_pid() { cli INFO server | sed -n 's/^process_id:\([0-9]*\).*/\1/p'; }

serves_a_lock() {
    expect '[0-9]+' cli LOCK.ACQUIRE stock:42 alice 30000
    expect '' cli LOCK.ACQUIRE stock:42 bob 30000
    expect 0 cli LOCK.RELEASE stock:42 alice
}
