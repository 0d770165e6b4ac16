#!/usr/bin/env bash
# tests/packages/python.sh BUILD [PIP_OPTION...]
#
# Installs the last commit as Python's users would, into fresh environments outside the checkout: straight from
# git, and from a wheel. The compiler and its options are BUILD's, so the compiler's cache has every object.
# shellcheck source=scripts/support/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/support/common.sh"
help_if_asked "$@"
build=$(realpath "${1:?name the build folder}")
need_python numpy torch
unset LD_LIBRARY_PATH PYTHONPATH TRAINER_LIBRARY TRAINER_MODULE_PATH

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

setting() { sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"; }
CXX=$(setting CMAKE_CXX_COMPILER)
export CXX
source=git+file://$root@$(git -C "$root" rev-parse HEAD)
options=(--quiet --no-deps --no-cache-dir --disable-pip-version-check --config-settings=build-dir=build
  --config-settings=cmake.define.TRAINER_{WERROR="$(setting TRAINER_WERROR)",CUDA="$(setting TRAINER_CUDA)"} "${@:2}")

check() { # ENVIRONMENT WHAT_TO_INSTALL
  "$python" -m venv --without-pip "$1"
  "$python" -m pip --python "$1/bin/python" install "${options[@]}" "$2"
  local packages=("$scratch/$1"/lib/python*/site-packages)
  local folder=${packages[0]}/libtrainer/lib
  if ldd "$folder/libtrainer.so" | grep -F '=>' | grep -vF "$folder/" | grep -Ev 'lib(c|m|gcc_s|stdc\+\+)\.so'; then
    die "the package doesn't carry those libraries"
  fi
  if [[ $(setting TRAINER_CUDA) == ON ]]; then
    compgen -G "$folder/libtrainer-*/libtrainer_cuda.so" >/dev/null || die "the package has no CUDA module"
  fi

  # PyTorch and NumPy are borrowed, not downloaded again.
  "$python" -c 'import site; print(*site.getsitepackages(), sep="\n")' >"${packages[0]}/borrowed.pth"
  "$1/bin/python" -c 'import libtrainer, sys; assert "torch" not in sys.modules'
  "$1/bin/python" "$root/tests/packages/train.py"
  say "$2 installs and trains"
}

check from-git "$source"
"$python" -m pip wheel "${options[@]}" --wheel-dir wheels "$source"
check from-wheel wheels/libtrainer-*.whl
say "the wheel has $(du -k wheels/libtrainer-*.whl | cut -f1) KiB"
