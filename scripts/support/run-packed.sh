#!/usr/bin/env bash
# ./run [NAME...]          runs the GPU cases of bin/test_NAME, or of every test program
# ./run -- COMMAND...      runs any command with the packed programs and libraries in reach
set -uo pipefail
cd "$(dirname "$0")" || exit
export PATH=$PWD/bin:$PATH LD_LIBRARY_PATH=$PWD/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} TRAINER_REQUIRE_GPU=1
if [[ ${1:-} == -- ]]; then exec "${@:2}"; fi

programs=("${@/#/bin/test_}")
(($#)) || programs=(bin/test_*)
failed=()
for program in "${programs[@]}"; do
  [[ $("$program" --list-tags) == *'[gpu]'* ]] || continue
  started=$SECONDS
  "$program" '[gpu]' || failed+=("$program")
  echo "$program took $((SECONDS - started)) s"
done
((${#failed[@]} == 0)) || { echo "failed: ${failed[*]}" && exit 1; }
echo "none failed; any that were skipped are named above"
