"""tidy.py CLANG_TIDY BUILD CACHE SOURCE...: runs clang-tidy on the sources that have not passed as they are.

A pass is recorded under the contents of all that decides it: the tool's version, its configuration, the
compile command, the source and every header that it read. Paths are taken from the checkout's root, which is
the current folder, so that all checkouts share the records.
"""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = f"{Path.cwd()}/"
INCLUDED = re.compile(r"^\.+ (.*)\n", re.MULTILINE)  # as -H prints them


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


@functools.cache
def contents(path: str) -> str:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError:
        return "missing"


class Tidy:
    def __init__(self, tool: str, build: Path, cache: Path) -> None:
        self.tool, self.build, self.cache = tool, build, cache
        cache.mkdir(parents=True, exist_ok=True)
        version = subprocess.run([tool, "--version"], capture_output=True, text=True, check=True).stdout
        self.setup = digest(version, contents(".clang-tidy"))
        self.commands = {
            os.path.realpath(entry["file"]).removeprefix(ROOT): entry["command"].replace(ROOT, "")
            for entry in json.loads((build / "compile_commands.json").read_text())
        }

    def check(self, source: str) -> str:
        """Returns "unchanged", "passed", "failed" or "not in this build"."""
        if source not in self.commands:
            print(f"{source} is not part of the build in {self.build}", file=sys.stderr)
            return "not in this build"
        unit = digest(self.setup, self.commands[source], contents(source))
        header_list = self.cache / f"{unit}.headers"

        def record(headers: list[str]) -> Path:
            return self.cache / digest(unit, *headers, *map(contents, headers))

        if header_list.exists() and record(header_list.read_text().splitlines()).exists():
            return "unchanged"

        command = [self.tool, "-p", str(self.build), "--quiet", "--extra-arg=-H", source]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        if run.returncode != 0:
            print(run.stdout + INCLUDED.sub("", run.stderr), end="", flush=True)
            return "failed"
        headers = sorted({os.path.realpath(path).removeprefix(ROOT) for path in INCLUDED.findall(run.stderr)})
        header_list.write_text("\n".join(headers))
        record(headers).touch()
        return "passed"


def main() -> int:
    tool, build, cache, *sources = sys.argv[1:]
    tidy = Tidy(tool, Path(build), Path(cache))
    jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))
    with ThreadPoolExecutor(jobs) as pool:
        results = list(pool.map(tidy.check, sources))
    counts = (f"{results.count(result)} {result}" for result in sorted(set(results)))
    print("clang-tidy on sources:", "; ".join(counts), file=sys.stderr)
    # CI builds every optional part, so a source that it doesn't know is checked nowhere.
    return int("failed" in results or ("not in this build" in results and "CI" in os.environ))


if __name__ == "__main__":
    sys.exit(main())
