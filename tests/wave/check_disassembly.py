"""Checks what clang made of the wave library: check_disassembly.py OBJDUMP CODE_OBJECT..."""

import re
import subprocess
import sys
from collections.abc import Iterator

# Vector instructions beyond those of a plain copy.
LIMITS = {"sum_to_last": 6, "sum_to_all": 8, "sum_scan": 6}
LEAVES_OR_PUBLISHES = re.compile(r"(global|flat|buffer)_(store|atomic)|s_(c?branch|endpgm|setpc)")

Kernels = dict[str, list[str]]


def disassemble(objdump: str, path: str) -> Kernels:
    text = subprocess.run([objdump, "-d", path], check=True, capture_output=True, text=True).stdout
    parts = re.split(r"^[0-9a-f]+ <(.+)>:$", text, flags=re.MULTILINE)[1:]
    return {
        name: re.findall(r"^\t(.+?)\s*//", body, flags=re.MULTILINE)
        for name, body in zip(parts[::2], parts[1::2], strict=True)
    }


def stack_bytes(objdump: str, path: str) -> dict[str, int]:
    text = subprocess.run([objdump, "-t", path], check=True, capture_output=True, text=True).stdout
    sizes = re.findall(r"^([0-9a-f]+) .* (\S+)\.private_seg_size$", text, flags=re.MULTILINE)
    return {name: int(size, 16) for size, name in sizes}


def count(code: list[str], prefix: str) -> int:
    return sum(line.startswith(prefix) for line in code)


def waits_for_write_backs(code: list[str]) -> bool:
    pending = False
    for line in code:
        if pending and LEAVES_OR_PUBLISHES.match(line):
            return False
        pending = line.startswith("buffer_wbl2") or (pending and "vmcnt(0)" not in line)
    return not pending


def faults(objdump: str, path: str) -> Iterator[str]:
    kernels = disassemble(objdump, path)
    stacks = stack_bytes(objdump, path)
    for name, code in kernels.items():
        if not waits_for_write_backs(code):
            yield f"{name}: a buffer_wbl2 is not followed by its wait"
        if name.startswith("longwave_") and stacks[name] > 0:
            yield f"{name} spills {stacks[name]} bytes a thread to memory"
    # This kernel holds every wave reduce and scan, for every type, operator and group size.
    if "longwave_check_code" in path and count(kernels["longwave_check_groups"], "ds_"):
        yield "a wave reduce or scan goes through LDS"
    if "probes" in path:
        if not count(kernels["shuffle_lanes"], "ds_"):
            yield "no ds_ instruction is seen even in a shuffle"
        for name, limit in LIMITS.items():
            used = count(kernels[name], "v_") - count(kernels["copy"], "v_")
            print(f"{path}: {name} takes {used} vector instructions")
            if not 0 < used <= limit:
                yield f"{name} takes {used} vector instructions; the limit is {limit}"


def main(objdump: str, *paths: str) -> int:
    assert not waits_for_write_backs(["buffer_wbl2 sc1", "global_atomic_add v0, v1, s[0:1]"])
    found = [f"{path}: {fault}" for path in paths for fault in faults(objdump, path)]
    print("\n".join(found) or f"{len(paths)} code objects are clean")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
