"""A bundle's files: `Name.json`, `Name.meta.json`, `Name.tensor<uid>.bin` and `Name.tensors.dvc`."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..files import MAX_TEXT_BYTES, GoldenError, files_under, read_json, require_version
from ..remotes.pointer import read_pointer
from .graph import Graph, Tensor
from .graph_reader import read_graph

META_VERSION = 1

Arrays = dict[str, NDArray[np.generic]]  # by role

_PART = re.compile(r"(.+?)\.(?:meta\.json|tensors\.dvc|tensor\d+\.bin(?:\.dvc)?)", re.DOTALL)


@dataclass(frozen=True, order=True)
class Bundle:
    folder: Path
    name: str

    @classmethod
    def holding(cls, path: Path) -> "Bundle":
        """The bundle that a file belongs to."""
        part = _PART.fullmatch(path.name)
        return cls(path.parent, part[1] if part else path.name.removesuffix(".json"))

    @property
    def graph_path(self) -> Path:
        return self.folder / f"{self.name}.json"

    @property
    def meta_path(self) -> Path:
        return self.folder / f"{self.name}.meta.json"

    @property
    def pointer_path(self) -> Path:
        return self.folder / f"{self.name}.tensors.dvc"

    def tensor_path(self, uid: int) -> Path:
        return self.folder / f"{self.name}.tensor{uid}.bin"

    def load(self) -> tuple[Graph, Arrays]:
        """The graph and its tensors, with one sequence length for each batch entry however they are stored."""
        if self.meta_path.exists():
            require_version(self.meta_path, read_json(self.meta_path), META_VERSION)
        graph = read_graph(self.graph_path)
        arrays = {role: self._read(graph.name(role), tensor) for role, tensor in graph.tensors.items()}
        for role, padded in (("seq_len_q", "q"), ("seq_len_kv", "k")):
            if role in arrays:
                batch, _, longest, _ = arrays[padded].shape
                arrays[role] = _lengths(self.tensor_path(graph.tensors[role].uid), arrays[role], batch, longest)
        return graph, arrays

    def corruptions(self, graph: Graph) -> list[str]:
        """How its tensor files differ from the sizes and hashes in its pointers, if it has any."""
        paths = [self.tensor_path(tensor.uid) for tensor in graph.tensors.values()]
        pointers = [self.pointer_path, *(path.with_name(f"{path.name}.dvc") for path in paths)]
        outputs = [output for pointer in pointers if pointer.exists() for output in read_pointer(pointer)]
        return [f"{output.path} is corrupt: it {how}" for output in outputs if (how := output.local_mismatch())]

    def _read(self, name: str, tensor: Tensor) -> NDArray[np.generic]:
        path = self.tensor_path(tensor.uid)
        if not path.is_file():
            hint = "; `gfxforge golden pull` fetches it" if self.pointer_path.exists() else ""
            raise GoldenError(f"{path} is missing{hint}")
        found, needed = path.stat().st_size, tensor.extent * tensor.dtype.itemsize
        if found != needed:
            raise GoldenError(
                f"{path} has {found:,} bytes, but {self.graph_path.name} says that {name} is "
                f"{tensor.data_type} {list(tensor.dims)} with strides {list(tensor.strides)}, which takes {needed:,}"
            )
        strides = [stride * tensor.dtype.itemsize for stride in tensor.strides]
        return np.ndarray(tensor.dims, tensor.dtype, np.fromfile(path, np.uint8), strides=strides)


def _lengths(path: Path, stored: NDArray[np.generic], batch: int, longest: int) -> NDArray[np.int32]:
    values = stored.ravel().astype(np.int64)
    cumulative = len(values) == batch + 1
    lengths = np.diff(values) if cumulative else values
    if (cumulative and values[0] != 0) or lengths.min() < 0 or lengths.max() > longest:
        kind = "running totals, from 0, of lengths" if cumulative else "lengths"
        raise GoldenError(f"{path} holds {values}, which are not {kind} between 0 and {longest}")
    return lengths.astype(np.int32)


def is_graph(path: Path) -> bool:
    """Trees hold other JSON files too."""
    if path.suffix != ".json" or not path.is_file():
        return False
    with path.open("rb") as file:
        return b'"nodes"' in file.read(MAX_TEXT_BYTES).replace(b"\0", b"")


def bundles_under(path: Path) -> list[Bundle]:
    """One bundle named by any of its files, or all in a tree. One with no graph is listed, so that it is refused."""
    if not path.is_dir():
        bundle = Bundle.holding(path)
        if not (path.exists() or bundle.graph_path.exists()):
            raise GoldenError(f"{path} does not exist")
        return [bundle]
    bundles = {Bundle.holding(file) for file in files_under(path) if _PART.fullmatch(file.name) or is_graph(file)}
    if not bundles:
        raise GoldenError(f"there is no bundle under {path}")
    return sorted(bundles)
