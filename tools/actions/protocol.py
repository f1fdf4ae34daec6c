"""The command line that the hsaco rule gives a generator."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from ...hardware.arch import get_arch
from ..worker import serve

_LLVMLITE = ("gfxforge.compiler.backend", "gfxforge.compiler.codegen")


class Compiled(Protocol):
    @property
    def binary(self) -> bytes: ...

    @property
    def llvm(self) -> str: ...

    @property
    def asm(self) -> str: ...


def object_parser() -> ArgumentParser:
    """What generators and verifiers are both told. `--kernel` is our name for a kernel, and `--entry` its source's."""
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
    parser.add_argument("--check", type=Path)
    parser.add_argument("--include", type=Path, action="append", default=[])
    parser.add_argument("--define", action="append", default=[])
    parser.add_argument("--flag", action="append", default=[])
    parser.add_argument("--min-coverage", type=float, default=0.0)
    return parser


def serve_generator(generate: Callable[[Namespace], Compiled], modules: Sequence[str] = _LLVMLITE) -> None:
    """`modules` are those that `generate` imports late."""
    parser = object_parser()
    parser.add_argument("--emit", choices=["hsaco", "llvm", "asm"], required=True)

    def action(arguments: list[str]) -> None:
        options = parser.parse_args(arguments)
        compiled = generate(options)
        options.output.write_bytes(
            compiled.binary if options.emit == "hsaco" else getattr(compiled, options.emit).encode()
        )

    serve(action, modules=modules)
