# shellcheck shell=bash
# Sourced from the repository's root: a one-node lab with a release build of the shim, taken down at exit.
. tests/lab/apt.sh
. tests/lab/cargo.sh

lab() { tests/lab/lab "$@"; }

start_lab() {
  [[ ! -e ${LAB_DIR:-/var/lib/kubelab} ]] || { echo "a lab is already up" >&2; exit 2; }
  ensure_cargo
  binary=${CRISCOPE_BIN:-$(cargo_executable criscope build --locked --release)}
  trap 'lab down' EXIT
  lab up
  lab shim node1 "$binary" >/dev/null
}

configure() {
  echo "$1" | lab on node1 sh -c 'mkdir -p /etc/criscope; cat >/etc/criscope/config.yaml; systemctl reload criscope'
}
