#!/usr/bin/env bash
# tests/packages/check.sh BUILD
#
# Uses the packages of a release build as their users would, in a temporary folder, and prints the figures of
# docs/embedding.md. It installs nothing on the system. FetchContent gets the last commit.
# shellcheck source=scripts/support/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/support/common.sh"
help_if_asked "$@"
build=$(realpath "${1:?name the build folder}")
here=$root/tests/packages
unset LD_LIBRARY_PATH TRAINER_MODULE_PATH

scratch=$(mktemp -d)
restore() {
  if [[ -d $build.away ]]; then mv -T "$build.away" "$build"; fi
  rm -rf "$scratch"
}
trap restore EXIT
cd "$scratch"

# Shows a command's output only if it fails.
quietly() { "$@" >"$scratch/log" 2>&1 || { cat "$scratch/log" >&2 && die "failed: $*"; }; }
below() { # WHAT VALUE LIMIT UNIT
  say "$1: $2 $4"
  (($2 < $3)) || die "that is not under $3 $4"
}
milliseconds() { echo $(($(date +%s%N) / 1000000)); }
exported() { nm --dynamic --defined-only --demangle "$1" | sed -n 's/^[^ ]* [^A] //p'; }
setting() { sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"; }

check_program() { # PREFIX
  local modules=("$1"/lib*/libtrainer-*/) accuracy status=0
  "$1/bin/trainer" --model bilstm --epochs 1000 --json --quiet --out "$1/run" >result.json
  accuracy=$(python3 -c 'import json; print(json.load(open("result.json"))["metrics"]["valid"]["accuracy"] >= 0.99)')
  [[ $accuracy == True ]] || die "the program of $1 doesn't learn: $(<result.json)"

  # With or without a GPU, the dynamic loader tells which module and which helper were started.
  LD_DEBUG=files LD_DEBUG_OUTPUT=$1/loaded "$1/bin/trainer" doctor >/dev/null
  LD_DEBUG=files LD_DEBUG_OUTPUT=$1/loaded "$1/isolated_solve" || status=$?
  grep -qF "calling init: ${modules[0]}libtrainer_cuda.so" "$1"/loaded.* || die "the CUDA module wasn't loaded"
  grep -qF "initialize program: ${modules[0]}trainer-probe" "$1"/loaded.* || die "the doctor's helper didn't run"
  say "${1#"$scratch/"}: trained, and found the CUDA module and the doctor's helper"
  if ((status == 77)); then
    [[ -x ${modules[0]}trainer-solver ]] || die "the solver's helper is missing"
    say "the solver's helper lies beside them; starting it takes a GPU"
  else
    ((status == 0)) || die "the solver's helper failed"
  fi
}

compile() { # PREFIX COMPILER OUTPUT ARGUMENT...
  local flags libraries=("$1"/lib*/pkgconfig)
  read -ra flags <<<"$(PKG_CONFIG_PATH=${libraries[0]} pkg-config --cflags --libs libtrainer)"
  "$2" -Wall -Wextra -Wpedantic -Werror -o "$3" "${@:4}" "${flags[@]}" \
    -Wl,-rpath,"${libraries[0]%/*}"
}

check_footprint() { # PREFIX
  local library=("$1"/lib*/libtrainer.so) module=("$1"/lib*/libtrainer-*/libtrainer_cuda.so) names
  below "the library, stripped" $(($(stat -Lc %s "${library[0]}") / 1000)) 5000 kB
  below "the CUDA module, stripped" $(($(stat -Lc %s "${module[0]}") / 1000)) 40000 kB
  names=$(exported "${library[0]}")
  if grep -Ev '^([^(]* )?trainer(::|_)' <<<"$names" ||
    grep -E '^[^(]*(trainer::(internal|c|onnx|cpu)|::State|::Work)::' <<<"$names"; then
    die "the library exports those names, which are not public"
  fi
  if readelf --dynamic "${library[0]}" "$1/bin/trainer" | grep -E 'NEEDED.*lib(cu|nv|mpi)'; then
    die "that would keep the program from starting on most machines"
  fi

  # Times depend on the machine and its load, so they are shown and not checked.
  local started compiler
  compile "$1" c++ first_step -std=c++20 "$here/first_step.cpp"
  below "peak memory of a first step" "$(./first_step)" $((30 * 1024)) KiB
  started=$(milliseconds)
  for _ in {1..20}; do ./first_step >/dev/null; done
  say "from start to exit with a first step: $((($(milliseconds) - started) / 20)) ms"
  for compiler in g++ clang++-22; do
    have $compiler || continue
    started=$(milliseconds)
    for _ in 1 2 3; do
      $compiler -std=c++20 -O2 -Wall -Wextra -Wpedantic -Werror -I"$1/include" -c -x c++ -o /dev/null - \
        <<<'#include <trainer/trainer.hpp>'
    done
    say "the umbrella header with $compiler: $((($(milliseconds) - started) / 3)) ms"
  done
}

check_examples() { # PREFIX
  cp -r "$root/apps/examples" examples
  quietly cmake -S examples -B examples/build -G Ninja -DCMAKE_PREFIX_PATH="$1"
  quietly cmake --build examples/build
  ctest --test-dir examples/build --output-on-failure --no-tests=error
  compile "$1" cc c_interface -std=c99 examples/c_interface.c -Wl,--no-as-needed -lm
  quietly ./c_interface
  # shellcheck disable=SC2016
  sed -n '/^```cpp$/,/^```$/{/^```$/q;/^```/!p}' "$root/README.md" | diff - examples/classifier.cpp ||
    die "the README's first C++ is not apps/examples/classifier.cpp"
  # shellcheck disable=SC2016
  if sed -n '/^```cpp$/,/^```$/{/^```/d;s/^ *//p}' "$root/docs/tutorial.md" |
    grep -vxFf <(sed 's/^ *//' examples/motor_temperature.cpp); then
    die "those lines of the tutorial are not in apps/examples/motor_temperature.cpp"
  fi
}

check_released_examples() { # PREFIX
  local archive release
  for archive in "$root"/tests/files/release-*/examples.tar.gz; do
    release=$(basename "${archive%/*}")
    mkdir "$release"
    tar -xzf "$archive" -C "$release"
    quietly cmake -S "$release" -B "$release/build" -G Ninja -DCMAKE_PREFIX_PATH="$1"
    quietly cmake --build "$release/build"
    quietly ctest --test-dir "$release/build" --output-on-failure --no-tests=error
    say "the examples of $release build and pass unchanged"
  done
}

check_fetching() { # OPTION...
  local parent=(cmake -S "$here/parent" -G Ninja -DURL="file://$root" -DCOMMIT="$(git -C "$root" rev-parse HEAD)")
  quietly "${parent[@]}" -B fetched

  # Built inside the clone and with the same options, the library's files are all in the compiler's cache.
  local clone=$scratch/fetched/_deps/libtrainer-src
  parent+=(-B "$clone/build" -DFETCHCONTENT_SOURCE_DIR_LIBTRAINER="$clone" -DTRAINER_CUDA=OFF "$@")
  if have ccache; then parent+=(-DCMAKE_CXX_COMPILER_LAUNCHER="env;CCACHE_BASEDIR=$clone;ccache"); fi
  quietly "${parent[@]}"
  quietly cmake --build "$clone/build"
  quietly "$clone/build/program"
  quietly cmake --install "$clone/build" --prefix parent-prefix
  [[ ! -e parent-prefix ]] || die "libtrainer added to its parent's installation"
  ctest --test-dir "$clone/build" --show-only | grep -x 'Total Tests: 0' >/dev/null || die "libtrainer added tests"
  say "a project that fetches the library trains"

  quietly "${parent[@]}" -DTRAINER_CUDA=AUTO -DTRAINER_STATIC=ON -DTRAINER_INSTALL=ON
  quietly cmake --build "$clone/build"
  c++ -o host "$here/host.cpp" -ldl
  quietly ./host "$clone/build/libplugin.so"
  if exported "$clone/build/libplugin.so" | grep -E '^(.* for )?trainer(::|_)'; then
    die "the plug-in exports those names of ours"
  fi
  quietly cmake --install "$clone/build" --prefix static
  compile "$scratch/static" cc c_static -std=c99 examples/c_interface.c
  quietly ./c_static
  quietly cmake -S examples -B examples/static -G Ninja -DCMAKE_PREFIX_PATH="$scratch/static"
  quietly cmake --build examples/static --target custom_layer
  quietly examples/static/custom_layer
  say "the static library serves a plug-in, and C and C++ programs"
}

options=(-DCMAKE_BUILD_TYPE="$(setting CMAKE_BUILD_TYPE)" -DTRAINER_WERROR="$(setting TRAINER_WERROR)")
quietly cpack --config "$build/CPackConfig.cmake" -B packages
mv -T "$build" "$build.away"

mkdir unpacked
tar -xzf packages/libtrainer-*.tar.gz -C unpacked --strip-components=1
mv unpacked archive
dpkg-deb --extract packages/libtrainer_*.deb deb
say "the .deb depends on $(dpkg-deb --field packages/libtrainer_*.deb Depends)"
for prefix in "$scratch/archive" "$scratch/deb/usr"; do
  compile "$prefix" c++ "$prefix/isolated_solve" -std=c++20 "$here/isolated_solve.cpp"
  check_program "$prefix"
done
check_footprint "$scratch/archive"
check_examples "$scratch/archive"
check_released_examples "$scratch/archive"
check_fetching "${options[@]}"
