# shellcheck shell=bash
# For scripts/need: each way to install. Only apt_install writes outside target/.
# Each says so first, and prints only to stderr.

apt_install() {
    have apt-get || fail "Please install your system's equivalent of these Debian packages: $*"
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    if ((EUID != 0)); then
        have sudo || fail "Please run as root: apt-get install $*"
        as_root=(sudo "${as_root[@]}")
    fi
    echo "Installing with apt-get: $*" >&2
    # One unreachable source fails the update, and need not be the one that has these packages.
    "${as_root[@]}" apt-get update -qq >&2 || true
    "${as_root[@]}" apt-get install -qq --yes --no-install-recommends "$@" >/dev/null ||
        fail "apt-get could not install $*: see its message above"
}

# pip_install VENV REQUIREMENTS installs again when the list has changed, or the venv's Python has gone.
pip_install() {
    if ! "$1/bin/python" -c 'import pip' &>/dev/null; then
        "${python3:?}" -m venv --clear "$1"
    fi
    cmp -s "$2" "$1/requirements.txt" && return
    echo "Installing into ${1#"${root:?}"/}: $(tr '\n' ' ' <"$2")" >&2
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$2" >&2
    cp "$2" "$1/requirements.txt"
}

# npm_install DIRECTORY PACKAGE_JSON installs again when the list has changed.
npm_install() {
    cmp -s "$2" "$1/installed.json" && return
    echo "Installing into ${1#"$root"/}: what ${2#"$root"/} lists" >&2
    mkdir -p "$1"
    cp "$2" "$1/package.json"
    PATH=${bin:?}:$PATH npm install --loglevel error --engine-strict --no-audit --no-fund --prefix "$1" >&2
    cp "$2" "$1/installed.json"
}

# conda_install PREFIX PACKAGE
conda_install() {
    need_python3
    pip_install "$root/target/tools/conda" "$root/scripts/requirements-conda.txt"
    echo "Installing into ${1#"$root"/}: $2 from conda-forge" >&2
    "$root/target/tools/conda/bin/python" "$root/scripts/conda_install.py" "$1" "$2" >&2 && return
    # Half an install would pass for a whole one next time.
    rm -rf "$1"
    fail "Could not install $2 from conda-forge: see the message above"
}
