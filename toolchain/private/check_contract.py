"""The action that lets a generated object through only if it meets its contract."""

import argparse
from pathlib import Path

from gfxforge.toolchain.code_object import CodeObject
from gfxforge.toolchain.contract import Contract, ContractError
from gfxforge.tools.worker import OBJECT_READERS, serve


def check(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--arch", required=True)
    parser.add_argument("--object", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--wave-size", type=int)
    parser.add_argument("--no-scratch", action="store_true")
    parser.add_argument("--mode")
    parser.add_argument("--forbid", action="append", default=[])
    options = parser.parse_args(arguments)

    hsaco = options.object.read_bytes()
    if (arch := CodeObject.parse(hsaco).arch) != options.arch:
        raise ContractError(f"the generator was asked for {options.arch} and made an object for {arch}")
    Contract(options.wave_size, options.no_scratch, options.mode, tuple(options.forbid)).check(hsaco)
    options.output.write_bytes(hsaco)


if __name__ == "__main__":
    serve(check, modules=OBJECT_READERS)
