"""Finds the multiplies and adds that NVIDIA's compiler is free to fuse."""

import re
from collections import defaultdict

from .syntax import Function, Instruction, Label, Name, flattened

_UNROUNDED = re.compile(r"(add|sub|mul)(\.ftz|\.sat)*\.(f16|f16x2|bf16|bf16x2|f32|f32x2|f64)(\.ftz|\.sat)*")


def may_contract(word: str) -> bool:
    """PTX allows it for a floating-point add, sub or mul that names no rounding mode."""
    return _UNROUNDED.fullmatch(word) is not None


def fusable_pairs(function: Function) -> int:
    """Counts the adds and subs that take such a product, directly or through `mov` and `neg`.

    A register is followed within a basic block, and beyond it if it is written only once.
    """
    statements = flattened(function.body) if function.body else []
    writes: dict[str, int] = defaultdict(int)
    for statement in statements:
        if isinstance(statement, Instruction) and statement.operands and isinstance(statement.operands[0], Name):
            writes[statement.operands[0].text] += 1
    lasting: set[str] = set()
    passing: set[str] = set()
    pairs = 0
    for statement in statements:
        if isinstance(statement, Label):
            passing = set()
        if not isinstance(statement, Instruction) or not statement.operands:
            continue
        target, *sources = statement.operands
        opcode, free = statement.word.partition(".")[0], may_contract(statement.word)
        takes_product = any(isinstance(s, Name) and (s.text in lasting or s.text in passing) for s in sources)
        pairs += free and opcode != "mul" and takes_product
        if isinstance(target, Name):
            passing.discard(target.text)
            is_product = free and opcode == "mul" and ".sat" not in statement.word
            if is_product or (opcode in ("mov", "neg") and takes_product):
                (lasting if writes[target.text] == 1 else passing).add(target.text)
    return pairs
