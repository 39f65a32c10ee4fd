# shellcheck shell=bash
# Sourced after apt.sh: running cargo from a script that may be under sudo.

# Building as the user who ran sudo finds their toolchain, and leaves no files of root's in their checkout.
as_builder() {
  if ((EUID == 0)) && [[ ${SUDO_USER:-root} != root && $(stat -c %U .) == "$SUDO_USER" ]]; then
    runuser -u "$SUDO_USER" -- "$@"
  else
    "$@"
  fi
}

# shellcheck disable=SC2016 # the builder's shell expands these
cargo() { as_builder sh -c 'PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH exec cargo "$@"' cargo "$@"; }

# Debian's own Rust is older than Cargo.toml asks for, so a machine without a newer one gets rustup's.
ensure_cargo() {
  local wanted found
  command -v cc >/dev/null || apt_install gcc libc6-dev
  wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
  found=$(cargo --version 2>/dev/null | cut -d' ' -f2) || true
  [[ $found ]] && printf '%s\n' "$wanted" "$found" | sort -CV && return
  if as_builder sh -c 'test -e ~/.cargo/bin/rustup'; then
    echo "criscope needs Rust $wanted, and this is ${found:-missing}: run 'rustup update'" >&2
    return 1
  fi
  echo "Installing Rust into ~/.cargo and ~/.rustup" >&2
  apt_install curl ca-certificates
  curl --proto '=https' -fsS https://sh.rustup.rs | as_builder sh -s -- -y --no-modify-path
}

# cargo_executable NAME ARGS...: run a cargo build, and print the path of the program NAME that it made.
cargo_executable() {
  cargo "$2" --message-format json-render-diagnostics "${@:3}" |
    jq -r --arg name "$1" 'select(.target.name == $name) | .executable // empty'
}

# static_criscope PROFILE: build a binary that needs no library, and print its path. Only the last step of a build differs.
static_criscope() {
  cargo_executable criscope rustc --locked --profile "$1" --bin criscope -- -C target-feature=+crt-static
}
