# shellcheck shell=bash
# For scripts/need: whether a prerequisite works. Each check runs the thing itself.

bin=${root:?}/target/bin
# An earlier choice must not hide what the user has installed since.
PATH=:$PATH
while [[ $PATH == *":$bin:"* ]]; do PATH=${PATH/":$bin:"/:}; done
PATH=${PATH#:}

fail() {
    echo "$1" >&2
    exit 1
}

have() { command -v "$1" >/dev/null; }

# is_at_least VERSION PROGRAM goes by the first dotted number that `PROGRAM --version` prints.
is_at_least() {
    [[ $("$2" --version 2>/dev/null </dev/null) =~ [0-9]+(\.[0-9]+)+ ]] &&
        printf '%s\n' "$1" "${BASH_REMATCH[0]}" | sort -C -t . -k 1,1n -k 2,2n -k 3,3n
}

# first_that CHECK PROGRAM... prints the first that passes, however far down the PATH it is.
first_that() {
    local check=$1 path
    shift
    while read -r path; do
        [[ $path == /* ]] || path=$PWD/$path
        "$check" "$path" && echo "$path" && return
    done < <(type -ap "$@")
    return 1
}

# link PATH NAME makes NAME mean that program, once target/bin is first on the PATH.
link() {
    if [[ $(command -v "$2") == "$1" ]]; then
        # A link to a version manager's shim could be what the shim itself finds and runs.
        rm -f "$bin/$2"
    elif [[ $(readlink "$bin/$2") != "$1" ]]; then
        mkdir -p "$bin" && ln -sf "$1" "$bin/$2"
    fi
}

# choose NAME CHECK PROGRAM...
choose() {
    local path
    path=$(first_that "${@:2}") && link "$path" "$1"
}

runs() { "$1" --version &>/dev/null; }

is_sound_server() { is_at_least 7.0.12 "$1"; }

# 6.2 brought -e.
is_recent_cli() { is_at_least 6.2 "$1"; }

is_whole_python() { is_at_least 3.11 "$1" && "$1" -c 'import ensurepip, sqlite3, ssl' &>/dev/null; }

is_recent_node() { is_at_least 20 "$1" && [[ -x $(dirname "$1")/npm ]]; }

is_recent_go() { [[ $("$1" version 2>/dev/null) =~ go1\.([0-9]+) ]] && ((BASH_REMATCH[1] >= 26)); }

is_recent_jdk() { is_at_least 17 "$1" || [[ $("$1" --version 2>/dev/null) =~ ^javac\ (1[7-9]|[2-9][0-9])(-|$) ]]; }

is_listening() { (: <>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

# with_probe COMMAND builds scripts/libclang-probe.c, and gives the command its path.
with_probe() (
    work=$(mktemp -d)
    trap 'rm -r "$work"' EXIT
    cc -o "$work/probe" "$root/scripts/libclang-probe.c" -ldl && "$1" "$work/probe"
) &>/dev/null

can_compile() { with_probe true; }

has_libclang() { with_probe probe_libclang; }

probe_libclang() {
    # bindgen also asks a clang program, if there is one, where the headers are.
    "$1" "$(find_libclang)" "-isystem$(clang -print-resource-dir)/include"
}

# The version in a library's name, or 0.
libclang_version() {
    if [[ ${1##*/} =~ ^libclang(-|\.so\.)([0-9]+) ]]; then echo "${BASH_REMATCH[2]}"; else echo 0; fi
}

# Prints the library that bindgen would load, if any, by the rules of its clang-sys crate.
find_libclang() (
    shopt -s nullglob
    if [[ -f ${LIBCLANG_PATH:-} ]]; then
        echo "$LIBCLANG_PATH"
        return
    elif [[ -n ${LIBCLANG_PATH:-} ]]; then
        directories=("$LIBCLANG_PATH")
    else
        IFS=: read -ra directories <<<"${LD_LIBRARY_PATH:-}:${LIBRARY_PATH:-}"
        if prefix=$("${LLVM_CONFIG_PATH:-llvm-config}" --prefix 2>/dev/null); then
            directories=("$prefix"/{bin,lib,lib64} "${directories[@]}")
        fi
        directories+=(/usr/local/llvm*/lib* /usr{/local,}/lib*{/*/*,/*,}/ /usr/local/opt/llvm*/lib)
        directories+=({/Library/Developer/CommandLineTools,/Applications/Xcode.app/Contents/Developer/Toolchains/*}/usr/lib)
    fi
    for directory in "${directories[@]}"; do
        for library in "${directory%/}"/libclang{.dylib,.so,-*.so,.so.*,-*.so.*}; do
            # libclang-cpp is another library.
            if [[ -f $library && $library != *-cpp.* ]]; then echo "$(libclang_version "$library") $library"; fi
        done
    done | sort -s -k 1,1nr | sed -n '1s/^[0-9]* //p'
)
