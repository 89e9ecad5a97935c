#!/bin/sh
# The parts of the set-up that need the system's package manager.
#   system.sh venv FOLDER [PYTHON]   make a virtual environment
#   system.sh bubblewrap             make sure that bwrap is installed
set -eu

# Installs a package if we may; otherwise prints the command and fails.
install_package() {
    if [ "$(id -u)" = 0 ]; then
        as_root=
    elif sudo -n true 2>/dev/null; then
        as_root="sudo -n"
    else
        as_root=none
    fi
    if [ "$as_root" != none ] && command -v apt-get >/dev/null; then
        echo "Installing $1" >&2
        $as_root apt-get update -qq >&2 || true # One broken source must not stop us.
        $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$1" >&2 && return
    fi
    echo "Playfield needs $1. Run: sudo apt-get install $1" >&2
    return 1
}

find_python() {
    for candidate in "$@"; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "Playfield needs Python 3.11 or 3.12, and none of these is one: $*. Name yours with PYTHON=..." >&2
    return 1
}

case "$1" in
venv)
    if [ -n "${3:-}" ]; then python=$(find_python "$3"); else python=$(find_python python3 python3.12 python3.11); fi
    if ! "$python" -c 'import ensurepip' 2>/dev/null; then
        install_package "$("$python" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')"
    fi
    "$python" -m venv "$2"
    ;;
bubblewrap)
    command -v bwrap >/dev/null || install_package bubblewrap
    ;;
esac
