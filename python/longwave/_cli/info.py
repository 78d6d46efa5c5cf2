"""Show the devices, and the components that were built."""

import argparse
import json

from .. import _core
from .._compiler import find_compiler

_COMPONENT_FIELDS = ("cpu_kernels", "cpu_vector_target", "cuda", "hip", "emulator")
_DEVICE_FIELDS = ("device", "name", "dies", "workers", "memory_bytes", "cache_bytes", "problem")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one object")


def _fields(record: object, names: tuple[str, ...]) -> dict[str, object]:
    return {name: getattr(record, name) for name in names}


def _describe(device: _core.DeviceDescription) -> str:
    facts = [device.name, f"{device.workers} workers"]
    if device.dies > 1:
        facts.append(f"{device.dies} dies")
    facts.append(f"{device.memory_bytes / 2**30:.1f} GiB of memory")
    if device.cache_bytes:
        facts.append(f"{device.cache_bytes / 2**20:.0f} MiB of cache")
    return ", ".join(facts) + (f"; unusable: {device.problem}" if device.problem else "")


def run(arguments: argparse.Namespace) -> None:
    built, machine = _core.components(), _core.describe_machine()
    if arguments.json:
        report = {
            "version": _core.VERSION,
            "components": _fields(built, _COMPONENT_FIELDS) | {"compiler": bool(find_compiler())},
            "devices": [_fields(device, _DEVICE_FIELDS) for device in machine.devices],
            "notes": machine.notes,
        }
        print(json.dumps(report))
        return
    print(f"longwave {_core.VERSION}")
    print("components")
    print(f"  cpu     {built.cpu_kernels} kernels, {built.cpu_vector_target}")
    print(f"  cuda    {'built' if built.cuda else 'not built'}")
    print(f"  hip     {'built' if built.hip else 'not built'}")
    print(f"  emu     {'built' if built.emulator else 'not built'}")
    print(f"  mlir    {'compiler built' if find_compiler() else 'compiler not built'}")
    print("devices")
    for device in machine.devices:
        print(f"  {device.device:<7} {_describe(device)}")
    for note in machine.notes:
        print(f"note: {note}")
