"""Stores a workgroup's result: the output and the LSE, or its split's part of them."""

from ...compiler import language as gl
from .arguments import ForwardArgs, TrainingArgs
from .config import Config
from .lengths import Work
from .rows import QueryRows
from .score_mod import ScoreMod
from .softmax import Partial

# The floats before a split's columns in `partials`: its maximum and its sum, and the row's sink and shift.
ROW_MAX, ROW_SUM, SINK, SHIFT, HEADER = range(5)


def partials_shape(rows: int, splits: int, width: int) -> tuple[int, int, int]:
    """Its rows are whole runs of 16 bytes."""
    return rows, splits, HEADER + gl.cdiv(width, 4) * 4


def store_result(
    args: ForwardArgs,
    cfg: Config,
    work: Work,
    rows: QueryRows,
    result: Partial,
    score_mod: ScoreMod,
    column: gl.Tile | int = 0,
    holds_result: gl.Tile | None = None,
) -> None:
    """`result` has the columns from `column` on."""
    output, (token, head) = args.output, rows.place()
    live = token < (work.q_len if work.q_room is None else work.q_room)
    if holds_result is not None:
        live &= holds_result
    if work.q_room is not None:
        result = result._replace(row_sum=gl.where(token < work.q_len, result.row_sum, 0.0))  # padding sees no key
    factor, shift = _output_factor(args, cfg, work), score_mod.shift(token, head)
    sink = output.sinks.load(work.sequence, head, cfg.half)
    if shift is not None:
        sink -= shift
    token, is_first = token + work.first_token, live & (gl.full(gl.SCALAR, column, gl.i32) == 0)

    with gl.when(args.splits.value == 1):
        out, lse = result.normalised(sink, factor)
        own = output.out.of(cfg.out, aligned=cfg.aligned)[work.batch, head, token, column:]
        own.store(gl.narrow_to_nearest(out, cfg.out), mask=live)
        with gl.when(output.lse.given):
            output.lse[work.batch, head, token].store(lse if shift is None else lse + shift, mask=is_first)

    with gl.when(args.splits.value != 1):
        _, heads, tokens, _ = output.out.shape
        slot = output.partials[(tokens * work.batch + token) * heads + head, work.split]
        header = {ROW_MAX: result.row_max, ROW_SUM: result.row_sum, SINK: sink, SHIFT: 0.0 if shift is None else shift}
        for place, value in header.items():
            (slot.start + place).store(gl.full(sink.layout, value), is_first)
        slot[column + HEADER :].store(result.acc if isinstance(factor, float) else result.acc * factor, mask=live)


def _output_factor(args: ForwardArgs, cfg: Config, work: Work) -> gl.Tile | float:
    factor = args.output.v_descale.load(work.sequence, work.kv_head) if cfg.shape.stored.is_fp8 else 1.0
    if isinstance(args, TrainingArgs):
        factor = args.dropout.gain * factor
    return gl.reciprocal(args.output.output_scale.load(0, 0)) * factor if cfg.parts.vllm else factor
