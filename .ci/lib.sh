# shellcheck shell=bash
# What the scripts share. Each then runs in the root of the checkout, with a scratch folder in `work`.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$root"
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$root/target} CARGO_TERM_COLOR=never RUST_BACKTRACE=0
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Installs those of the named Debian packages that are missing.
need() {
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  # Another script may be installing too.
  DEBIAN_FRONTEND=noninteractive flock /var/lock/memledger-ci sh -c \
    'apt-get update -qq && apt-get install -y -qq --no-install-recommends "$@" >/dev/null' sh "${missing[@]}"
}

# The same for servers, whose packages would start them on every address. The checks start their own.
need_servers() {
  [[ ! -e /usr/sbin/policy-rc.d ]] || { need "$@"; return; }
  printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
  chmod +x /usr/sbin/policy-rc.d
  local status=0
  need "$@" || status=$?
  rm /usr/sbin/policy-rc.d
  return $status
}

# Installs the commands as a user would, and puts them on PATH.
use_commands() {
  cargo install --quiet --locked --path "$root" --features cli --root "$work" 2>"$work/stderr" || { cat "$work/stderr"; return 1; }
  export PATH=$work/bin:$PATH
}

# Installs conda-forge's packages into the folder that comes first, unless that exists.
need_from_conda() {
  [[ -d $1 ]] || micromamba create -q -y -c conda-forge -p "$@" >/dev/null
}

# Makes the oldest supported Rust the one in use.
use_oldest_rust() {
  need_from_conda /opt/rust-1.94 rust=1.94.0 rust-src=1.94.0 \
    rust-std-{aarch64-unknown-linux-gnu,aarch64-apple-darwin,x86_64-pc-windows-msvc,wasm32-unknown-unknown}=1.94.0
  export PATH=/opt/rust-1.94/bin:$PATH
}

# Runs a cargo command on the programs in tests/crates/hosts.
hosts() {
  cargo "$1" --quiet --locked --manifest-path "$root/tests/crates/hosts/Cargo.toml" "${@:2}"
}

# Runs a program, and fails with its summary unless its report passes the jq test that comes first.
expect() {
  if ! MEMLEDGER_OUT=$work/report.json "${@:2}" 2>"$work/stderr" || ! jq -e "$1" "$work/report.json" >/dev/null; then
    cat "$work/stderr"
    echo "${*:2}: expected $1"
    return 1
  fi
}

# shellcheck disable=SC2034
optimised=(--config profile.dev.package.memledger.opt-level=3 --config profile.dev.package.memledger.debug-assertions=false)
