"""The command line that the hsaco rule gives a generator."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from ...hardware.arch import get_arch
from ..worker import serve


class Compiled(Protocol):
    @property
    def binary(self) -> bytes: ...

    @property
    def llvm(self) -> str: ...

    @property
    def asm(self) -> str: ...


def object_parser() -> ArgumentParser:
    """What generators and verifiers are both told. A kernel is named by `--kernel`, or for PTX by `--entry`."""
    parser = ArgumentParser()
    parser.add_argument("--arch", type=get_arch, required=True)
    parser.add_argument("--output", type=Path)
    parser.add_argument("--kernel")
    parser.add_argument("--source", type=Path)
    parser.add_argument("--entry")
    parser.add_argument("--precision")
    parser.add_argument("--wave-size", type=int)
    parser.add_argument("--mode")
    parser.add_argument("--recording", type=Path, action="append", default=[])
    parser.add_argument("--min-coverage", type=float, default=0.0)
    return parser


def serve_generator(generate: Callable[[Namespace], Compiled]) -> None:
    parser = object_parser()
    parser.add_argument("--emit", choices=["hsaco", "llvm", "asm"], required=True)

    def action(arguments: list[str]) -> None:
        options = parser.parse_args(arguments)
        compiled = generate(options)
        options.output.write_bytes(
            compiled.binary if options.emit == "hsaco" else getattr(compiled, options.emit).encode()
        )

    serve(action, modules=["gfxforge.compiler.backend", "gfxforge.compiler.codegen"])
