# shellcheck shell=bash
# Sourced: getting Debian packages.

# apt_install PACKAGE...: install those that are missing, so a prepared machine needs neither root nor a network.
apt_install() {
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# apt_unpack PACKAGE/SUITE DIR: unpack a package into DIR unless DIR exists. Unlike installing, this starts no service
# and takes any suite. Its package lists live beside DIR, apart from the machine's.
apt_unpack() (
  [[ -e $2 ]] && exit
  echo "Unpacking $1" >&2
  suite=${1#*/} apt=$(dirname "$2")/apt/${1#*/}
  # shellcheck disable=SC2016 # apt expands this itself
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' |
    awk -v own="$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" \
      '$1 ~ /debian/ && ($2 == own || $2 == "stable") && !found++ {print $1}')
  [[ $mirror ]] || { echo "apt's sources name no Debian mirror; this needs Debian" >&2; exit 1; }
  mkdir -p "$apt"/{lists,archives}/partial
  cd "$apt" || exit
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >sources.list
  options=(-qq -o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts=/nonexistent
    -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" -o APT::Sandbox::User="$(id -un)")
  rm -rf ./*.deb unpacked
  apt-get "${options[@]}" update && apt-get "${options[@]}" download "$1" && dpkg -x ./*.deb unpacked && mv unpacked "$2"
)
