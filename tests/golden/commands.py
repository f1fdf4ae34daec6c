"""Runs `gfxforge golden` in this process, and makes and damages small bundles with it."""

import contextlib
import io
import json
from typing import NamedTuple

from gfxforge.cli.main import main


class Run(NamedTuple):
    status: int
    out: str
    err: str


def golden(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(["golden", *map(str, arguments)])
    return Run(status, out.getvalue(), err.getvalue())


def succeed(*arguments):
    run = golden(*arguments)
    assert run.status == 0, run
    return run


def generate(folder, options="", name="Case"):
    """Returns the graph's path. `options` override a small f16 problem with fewer rows than keys."""
    small = ["--dtype", "f16", "--q-dims", "2,4,5,16", "--v-dims", "2,2,9,16"]
    succeed("generate", folder, "--name", name, *small, *options.split())
    return folder / f"{name}.json"


def tensor(graph, uid):
    return graph.with_suffix(f".tensor{uid}.bin")


def pointer(graph):
    return graph.with_suffix(".tensors.dvc")


@contextlib.contextmanager
def editing(path):
    document = json.loads(path.read_text())
    yield document
    path.write_text(json.dumps(document, indent=4))


def contents(folder, pattern="*"):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob(pattern) if path.is_file()}


def take_tensors(folder):
    """Deletes them, as in a fresh clone, and returns what they held."""
    tensors = contents(folder, "*.bin")
    assert tensors
    for name in tensors:
        (folder / name).unlink()
    return tensors


def flip_bit(path, byte=0):
    data = bytearray(path.read_bytes())
    data[byte] ^= 1
    path.write_bytes(data)


def configure(root, remotes, file="config"):
    """Writes a DVC configuration whose default is the first remote. Each is a url, or a dict of options."""
    lines = ["[core]", "no_scm = true", "analytics = false", "check_update = false", f"remote = {next(iter(remotes))}"]
    for name, options in remotes.items():
        lines.append(f"['remote \"{name}\"']")
        lines += [
            f"    {key} = {value}" for key, value in (options if type(options) is dict else {"url": options}).items()
        ]
    (root / ".dvc").mkdir(parents=True, exist_ok=True)
    (root / ".dvc" / file).write_text("\n".join(lines) + "\n")
