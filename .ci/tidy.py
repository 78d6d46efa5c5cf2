"""Runs clang-tidy on every C++ source of a build: tidy.py BUILD.

Nearly all of its time goes in reading the same headers again, so a target's sources are first read
as one file. If that draws any complaint, even a clash of private names, each half is tried, and so
on down to single files. Only what a file draws by itself is reported.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

COMPILER = "longwave_compiler"
# Macros would reach the next file. Changing one also restarts the check for repeated includes.
MACRO = re.compile(r"^\s*#\s*(define|undef)\b", re.MULTILINE)
BETWEEN_FILES = "\n#define LONGWAVE_NEXT_FILE\n#undef LONGWAVE_NEXT_FILE\n"
SHORTHAND = re.compile(r"^\s*(?:using [\w:]+::(\w+);|namespace (\w+) = .*)", re.MULTILINE)


def can_be_joined(source: Path) -> bool:
    """Not if it may have an unused using-declaration or alias, which another file's could hide."""
    text = re.sub("//.*", "", source.read_text())
    rest = SHORTHAND.sub("", text)
    names = map("".join, SHORTHAND.findall(text))
    return not MACRO.search(text) and all(re.search(rf"(?<!::)\b{name}\b", rest) for name in names)


def flags_of(command: str) -> list[str]:
    """Less the compiler, its files, and a precompiled header, which only that compiler can read."""
    words = shlex.split(re.sub(r" -Winvalid-pch .*cmake_pch\.hxx\S*", "", command))
    return words[1 : words.index("-o")]


def sources_of(file: Path, target: str) -> list[Path]:
    """Those of a unity build's unit. The compiler's are too slow to be read apart."""
    if file.parent.name != "Unity":
        return [file] if file.suffix == ".cpp" and ".venv" not in file.parts else []
    if target == COMPILER:
        return [file]
    included = re.findall(r'#include "(.*)"', file.read_text())
    return [source for each in included for source in sources_of(Path(each), target)]


def jobs_of(build: Path) -> list[tuple[list[Path], list[str]]]:
    """Our own sources, less nvcc's, whose flags clang does not take. The slowest come first."""
    jobs = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        target = re.search(r" -o \S*CMakeFiles/(.*?)\.dir/", entry["command"])[1]
        for source in sources_of(Path(entry["file"]), target):
            group = target if can_be_joined(source) else source
            jobs[target != COMPILER, group, tuple(flags_of(entry["command"]))].append(source)
    ordered = sorted(jobs.items(), key=lambda job: (job[0][0], -len(job[1])))
    return [(sources, list(flags)) for (_, _, flags), sources in ordered]


def tidy(source: str | Path, flags: list[str]) -> str:
    """The complaints."""
    command = ["clang-tidy-22", "--quiet", source, "--", *flags]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return f"{source}:\n{done.stdout}" if done.returncode else ""


def check(sources: list[Path], flags: list[str], build: Path) -> str:
    if len(sources) == 1:
        return tidy(sources[0], flags)
    # Pasted, since some checks skip included files; and in the checkout, to find its .clang-tidy.
    with tempfile.NamedTemporaryFile("w", suffix=".cpp", dir=build) as joined:
        joined.write(BETWEEN_FILES.join(source.read_text() for source in sources))
        joined.flush()
        folders = dict.fromkeys(f"-iquote{source.parent}" for source in sources)
        if not tidy(joined.name, [*flags, *folders]):
            return ""
    half = len(sources) // 2
    return check(sources[:half], flags, build) + check(sources[half:], flags, build)


def main() -> None:
    build = Path(sys.argv[1])
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        complaints = "".join(pool.map(lambda job: check(*job, build), jobs_of(build)))
    sys.exit(complaints or None)


if __name__ == "__main__":
    main()
