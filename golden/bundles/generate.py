"""Writing a bundle. The same recipe always gives the same bytes."""

import json
import re
from pathlib import Path

from ...toolchain.storage import write_together
from ..files import GoldenError, nearest
from ..remotes.pointer import Output, pointer_text
from .bundle import META_VERSION, Bundle, is_graph
from .graph import graph_text
from .lock import LOCK_NAME, Lock
from .nodes import NODES
from .recipe import Recipe

# Raised whenever the same recipe would give other bytes.
_GENERATOR_VERSION = "1.0.0"


def generate(folder: Path, name: str, recipe: Recipe, remote: str | None = None) -> Bundle:
    """Writes the bundle, and enters it in the nearest lock above it if there is one."""
    bundle = Bundle(folder, name)
    if not re.fullmatch(r"[^./\\:][^/\\:]*", name) or name != name.strip() or not name.isprintable():
        raise GoldenError(f"a bundle's name must be a plain file name, not {name!r}")
    if Bundle.holding(bundle.graph_path) != bundle:
        raise GoldenError(f"{bundle.graph_path.name} would be taken for another bundle's meta file")
    if remote is not None and not (remote and remote == remote.strip() and remote.isprintable()):
        raise GoldenError(f"a remote's name must be one line of text, not {remote!r}")
    if folder.exists() and not folder.is_dir():
        raise GoldenError(f"{folder} is not a folder")
    if bundle.graph_path.exists() and not (is_graph(bundle.graph_path) or bundle.pointer_path.exists()):
        raise GoldenError(f"{bundle.graph_path} is in the way, and is not a bundle's graph")
    lock_path = nearest(folder, LOCK_NAME)
    lock = Lock.read(lock_path) if lock_path else None

    tensors = recipe.graph.tensors
    blobs = {bundle.tensor_path(tensors[role].uid): array.tobytes() for role, array in recipe.arrays().items()}
    outputs = [Output.of(path, data, remote) for path, data in blobs.items()]
    # With the pointer first, a kill between two renames leaves files that `check` knows to be from another run.
    files = {
        bundle.pointer_path: pointer_text(outputs).encode(),
        bundle.graph_path: graph_text(recipe.graph).encode(),
        bundle.meta_path: _meta_text(recipe).encode(),
    } | blobs
    folder.mkdir(parents=True, exist_ok=True)
    if lock:
        lock.write_with(bundle, outputs, files)
    else:
        write_together(files)
    for left_over in {bundle.tensor_path(role.uid) for node in NODES for role in node.roles.values()} - blobs.keys():
        left_over.unlink(missing_ok=True)
    return bundle


def _meta_text(recipe: Recipe) -> str:
    """hipDNN's keys, except those that would differ between runs or machines."""
    batch, heads, rows, head_dim = recipe.q_dims
    _, kv_heads, keys, head_dim_v = recipe.v_dims
    meta = {
        "format_version": META_VERSION,
        "generator": "gfxforge golden generate",
        "generator_version": _GENERATOR_VERSION,
        "reference_source": "gfxforge float64 reference",
        "direction": "backward" if recipe.backward else "forward",
        "seed": recipe.seed,
        "input_range": [-float(recipe.amplitude), float(recipe.amplitude)],
        "deterministic": True,
        "config": {
            "batch": batch,
            "num_heads_q": heads,
            "num_heads_kv": kv_heads,
            "seq_q": rows,
            "seq_kv": keys,
            "head_dim_qk": head_dim,
            "head_dim_v": head_dim_v,
            "dtype": recipe.hipdnn_dtype,
            "causal": recipe.causal,
            "window_left": recipe.window_left,
            "window_right": recipe.window_right,
            "group_mode": recipe.grouped,
            "seq_lens_q": recipe.seq_lens_q,
            "seq_lens_kv": recipe.seq_lens_kv,
            "stats": "stats" in recipe.graph.tensors,
            "scale": recipe.graph.scale,
            "gqa_ratio": heads // kv_heads,
            **({"bias_dims": recipe.bias_dims} if recipe.bias_dims else {}),
        },
    }
    if recipe.backward:
        meta["forward_source"] = {"method": meta["reference_source"], "version": _GENERATOR_VERSION}
    return json.dumps(meta) + "\n"
