"""The instructions with which every gfx1250 kernel must begin, and which LLVM 22 does not emit.

They keep a wave's first vector memory access out of a clause. The sequence is the one that later LLVM versions emit,
and that their assembler warns of a kernel without.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...toolchain.llvm import Line

# Only this may come earlier: the prefetch must already run in the mode that it selects.
_REPLAY_MODE = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1"
# No launch puts anything in this pair. With `null` in its place, the prefetch faults (llvm-project#217215).
PROLOGUE = ("s_mov_b64 s[64:65], 0", "v_nop", "global_prefetch_b8 v0, s[64:65] scope:SCOPE_SE")


class MissingPrologue(NamedTuple):
    kernel: str

    def __str__(self) -> str:
        return f"{self.kernel} lacks the entry prologue `{'; '.join(PROLOGUE)}`"


def with_prologues(asm: str) -> str:
    """The assembly with the prologue at each kernel's entry."""
    mode, prologue = f"\t{_REPLAY_MODE}\n", "".join(f"\t{text}\n" for text in PROLOGUE)
    for name in re.findall(r"^\t\.amdhsa_kernel (.+)$", asm, re.MULTILINE):
        # LLVM's own write to MODE stays if it is not first, or if it also selects high registers.
        entry = rf"^({re.escape(name)}:.*\n)(?:{re.escape(mode)})?"
        asm = re.sub(entry, rf"\g<1>{mode}{prologue}", asm, count=1, flags=re.MULTILINE)
    return asm


def has_prologue(lines: Sequence[Line], entry: int) -> bool:
    """Whether the kernel at that address begins with it."""
    texts = [line.text for line in lines if line.address >= entry]
    start = texts[:1] == [_REPLAY_MODE]
    return tuple(texts[start : start + len(PROLOGUE)]) == PROLOGUE
