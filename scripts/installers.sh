# shellcheck shell=bash
# For scripts/need: each way to install. Only apt and npm_ci write outside target/.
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

# apt_unpack DIRECTORY PACKAGE, for a package whose installation would start a service.
apt_unpack() (
    have apt-get || fail "Please put the programs of this Debian package on the PATH: $2"
    echo "Installing into ${1#"${root:?}"/}: $2, unpacked from Debian's package" >&2
    work=$(mktemp -d)
    trap 'rm -r "$work"' EXIT
    cd "$work" || exit
    if ! apt-get download -qq "$2" 2>/dev/null; then
        # The package lists are missing or old.
        if ((EUID == 0)); then apt-get update -qq >&2 || true; else sudo apt-get update -qq >&2 || true; fi
        apt-get download -qq "$2" >&2 || fail "apt-get could not download $2: see its message above"
    fi
    mkdir -p "$1"
    dpkg-deb --extract ./*.deb "$1"
)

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

# npm_ci PACKAGE_DIRECTORY installs again when the lock file has changed.
npm_ci() {
    cmp -s "$1/package-lock.json" "$1/node_modules/installed.json" && return
    echo "Installing into ${1#"$root"/}/node_modules: what its package-lock.json lists" >&2
    PATH=${bin:?}:$PATH npm ci --loglevel error --ignore-scripts --no-audit --no-fund --prefix "$1" >&2
    cp "$1/package-lock.json" "$1/node_modules/installed.json"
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
