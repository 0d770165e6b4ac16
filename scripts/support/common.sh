# What the scripts share. Messages go to standard error, which keeps a program's results apart.
# shellcheck shell=bash disable=SC2034
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
build=$(realpath -m "${TRAINER_BUILD_DIR:-$root/build}")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/libtrainer

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }

# Prints the comment at the top of the script if the argument asks for help.
help_if_asked() {
  if [[ ${1:-} == --help || ${1:-} == -h ]]; then
    sed -n '2,/^[^#]/s/^# \?//p' "$0"
    exit 0
  fi
}

installed() { [[ $(dpkg-query -W -f='${db:Status-Status}\n' "$1" 2>/dev/null) == installed* ]]; }

# need_packages PACKAGE[:PROGRAM]...  Installs those that are missing. A package isn't missed if its PROGRAM is
# on the PATH. Other systems than Debian's family are left alone, and CMake names what they lack.
need_packages() {
  if [[ ${TRAINER_NO_INSTALL:-} == 1 ]] || ! have apt-get; then return 0; fi
  local entry missing=() elevate=()
  for entry in "$@"; do
    if [[ $entry == *:* ]] && have "${entry#*:}"; then continue; fi
    installed "${entry%:*}" || missing+=("${entry%:*}")
  done
  ((${#missing[@]})) || return 0

  local remedy="Have an administrator run 'apt-get install ${missing[*]}', or set TRAINER_NO_INSTALL=1"
  remedy+=" if you have them from elsewhere."
  if ((EUID != 0)); then
    have sudo || die "packages are missing, and there is no sudo to install them with. $remedy"
    elevate=(sudo)
  fi
  say "installing with ${elevate[*]:+sudo }apt-get: ${missing[*]}"
  local apt=("${elevate[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  "${apt[@]}" update >&2 || say "the package lists were not updated; trying with the old ones"
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null || die "that failed. $remedy"
}

# need_python PACKAGE...  Sets $python to an interpreter that can import them: the system's if it can, or else
# that of an environment in the cache folder, where the missing ones are installed.
need_python() {
  local absent='import importlib.util, sys; print(*(n for n in sys.argv[1:] if not importlib.util.find_spec(n)))'
  need_packages python3:python3
  python=python3
  [[ -n $($python -c "$absent" "$@") && ${TRAINER_NO_INSTALL:-} != 1 ]] || return 0

  python=$cache/python/bin/python
  if ! "$python" -m pip --version &>/dev/null; then
    python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
    python3 -m venv --clear --system-site-packages "$cache/python"
  fi
  local missing
  read -ra missing <<<"$("$python" -c "$absent" "$@")"
  ((${#missing[@]})) || return 0
  say "installing into $cache/python: ${missing[*]}"
  "$python" -m pip install --quiet --no-compile --no-cache-dir "${missing[@]}" >&2
}

need_build_packages() {
  need_packages g++:"${CXX:-g++}" cmake:cmake ninja-build:ninja libeigen3-dev libspdlog-dev libcli11-dev \
    nlohmann-json3-dev libhwy-dev zlib1g-dev libutf8proc-dev libzip-dev pkg-config:pkg-config \
    libprotozero-dev libtomlplusplus-dev catch2 libopenblas0
}

# configure [CMAKE_OPTION...]  A folder that is configured already is left alone unless there are options. A new one
# is for this machine's GPUs, unless they say otherwise.
configure() {
  local defaults=()
  if [[ ! -f $build/CMakeCache.txt ]]; then
    defaults=(-DTRAINER_CUDA_ARCHITECTURES=native)
    if have ninja; then defaults+=(-G Ninja); fi
  fi
  if (($#)) || [[ ! -f $build/build.ninja && ! -f $build/Makefile ]]; then
    cmake -S "$root" -B "$build" "${defaults[@]}" "$@" >&2
  fi
}
