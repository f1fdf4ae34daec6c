"""What a plan of attention knows of its tensors."""

from dataclasses import dataclass, field, fields

from ...compiler.tile.records import Fields, tensor_fields
from ...kernels.attention.config import Parts
from ..tensors import Operand, View


@dataclass(frozen=True, kw_only=True)
class Operands:
    """Their names are those of the kernels' pointers. The caller has checked that the shapes fit together."""

    q: View  # [batch, head, token, column]; packed queries have one batch entry
    k: View  # the same, or [page, head, row of the page, column]
    v: View
    out: View
    lse: View | None = None  # [batch, head, token]
    q_lens: View | None = None  # of packed sequences, their first tokens and the end of the last
    kv_lens: View | None = None  # packed sequences need it
    q_starts: View | None = None  # of sequences that are packed in q, k and v alike
    kv_starts: View | None = None
    seed: View | None = None
    block_table: View | None = None
    mask: View | None = None  # broadcasts to [sequence, head, query, key]
    block_mask: View | None = None
    qq_bias: View | None = None
    sinks: Operand = None
    slopes: Operand = None
    q_descale: Operand = None
    k_descale: Operand = None
    v_descale: Operand = None
    output_scale: Operand = None
    d_out: View | None = None
    d_lse: View | None = None
    gradients: dict[str, View] = field(default_factory=dict)  # dq, dk and dv, and perhaps d_mask and d_sinks
    captured: dict[str, Operand] = field(default_factory=dict)  # by `Function.fields`

    def all(self) -> list[object]:
        return [*(getattr(self, each.name) for each in fields(self)), *self.captured.values()]

    def captured_fields(self, parts: Parts) -> dict[str, object]:
        functions = parts.score_mod, parts.mask_mod
        values = {name: self.captured[name] for function in functions if function for name in function.fields}
        return {name: fields_of(x, len(x.shape)) if isinstance(x, View) else x for name, x in values.items()}


def fields_of(view: View | None, rank: int) -> Fields:
    return tensor_fields(view.shape, view.strides) if view else tensor_fields([0] * rank, [0] * rank)
