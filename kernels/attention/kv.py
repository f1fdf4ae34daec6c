"""Where K and V lie: in one run for each sequence, or in pages. A latent V is a view of K's first columns."""

from ...compiler import language as gl
from .arguments import ForwardArgs
from .band import Keys
from .config import Config
from .lengths import Work
from .wave import Wave


def kv_streams(args: ForwardArgs, cfg: Config, work: Work, wave: Wave, needed: Keys) -> tuple[gl.Stream, gl.Stream]:
    k = key_rows(args, cfg, work, args.k, needed)
    v = key_rows(args, cfg, work, args.v, needed, work.v_part * wave.workgroup_columns)
    wide = cfg.tiling.wide_lds
    return (
        gl.Stream(k, cfg.shape.head_dim, cfg.half, used_transposed=True, block=cfg.tiling.keys, wide=wide),
        gl.Stream(v, wave.workgroup_columns, cfg.half, block=wave.columns, wide=wide),
    )


def contiguous_keys(tensor: gl.Tensor, work: Work, count: gl.Tile) -> gl.Tensor:
    """The sequence's first `count` rows of K, of V or of a gradient of theirs."""
    return tensor[work.kv_batch, work.kv_head, work.first_key : count + work.first_key]


def key_rows(
    args: ForwardArgs, cfg: Config, work: Work, tensor: gl.Tensor, needed: Keys, first_column: gl.Tile | int = 0
) -> gl.Source:
    """One head's K or V. Rows past the last that is needed repeat it, so padding and unused pages are never read."""
    tensor = tensor.of(cfg.shape.stored, aligned=cfg.aligned, near=cfg.aligned)
    if not cfg.parts.paged:
        return contiguous_keys(tensor, work, needed.last + 1)[:, first_column:]
    pages, table = tensor[:, work.kv_head, :, first_column:], args.pages.block_table[work.sequence]
    # A mask's blocks may start before the window, where pages may have been freed.
    first = needed.first if cfg.parts.masked else None
    return gl.PagedRows(pages, table, args.pages.page_size.divide, needed.last, first)
