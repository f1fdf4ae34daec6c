"""The command line that the hsaco rule gives a verifier, which an object's test runs too."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from ...emulator import Fault
from ...golden.verify.gate import VerificationError
from ...runtime.objects.manifest import Entry
from ..worker import OBJECT_READERS, serve
from .protocol import object_parser


def serve_verifier(verify: Callable[[Namespace, bytes], Entry], *, forks: bool = True) -> None:
    parser = object_parser()
    parser.add_argument("--object", type=Path, required=True)
    parser.add_argument("--path")

    def action(arguments: list[str]) -> None:
        options = parser.parse_args(arguments)
        entry = verify(options, options.object.read_bytes())
        if options.output:
            options.output.write_text(entry.to_json(), encoding="utf-8")
        elif entry.verification is None:
            raise VerificationError(f"{entry.name} has nothing to be checked against")
        else:
            print(f"{entry.name}: {entry.verification}")

    serve(
        action, expected=(Fault, VerificationError), modules=[*OBJECT_READERS, "numpy.ma", "numpy.random"], forks=forks
    )
