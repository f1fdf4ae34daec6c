"""Which instruction may follow which."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ....toolchain.llvm import Line

BRANCHES = ("s_branch", "s_cbranch")
_COMPUTED_JUMPS = ("s_set_pc", "s_setpc", "s_swap_pc", "s_swappc", "s_add_pc", "s_call")


@dataclass(frozen=True)
class Flow:
    texts: Sequence[str]
    branch_target: Callable[[int], int | None]

    @classmethod
    def of(cls, lines: Sequence[Line]) -> "Flow":
        index_at = {line.address: index for index, line in enumerate(lines)}

        def branch_target(index: int) -> int | None:
            address, _, encoding = lines[index]
            return index_at.get(address + 4 + 4 * int.from_bytes(encoding[:2], "little", signed=True))

        return cls([line.text for line in lines], branch_target)

    def jumps_out_of_sight(self, index: int) -> bool:
        text = self.texts[index]
        return text.startswith(_COMPUTED_JUMPS) or (text.startswith(BRANCHES) and self.branch_target(index) is None)

    def successors(self, index: int) -> Iterator[int]:
        text = self.texts[index]
        if text.startswith(BRANCHES) and (target := self.branch_target(index)) is not None:
            yield target
        if not text.startswith(("s_branch", "s_endpgm", *_COMPUTED_JUMPS)) and index + 1 < len(self.texts):
            yield index + 1

    @cached_property
    def predecessors(self) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in self.texts]
        for index in range(len(self.texts)):
            for successor in self.successors(index):
                found[successor].append(index)
        return found


def padded(asm: str, padding_for: Callable[[Flow], Mapping[int, str]]) -> str:
    """The assembly, with the lines that `padding_for` gives in front of the instructions of those indices."""
    lines = asm.split("\n")
    texts: list[str] = []
    line_numbers: list[int] = []
    labels: dict[str, int] = {}
    for number, line in enumerate(lines):
        text = " ".join(line.partition(";")[0].split())
        if text.endswith(":"):
            labels[text[:-1]] = len(texts)
        elif text[:1].isalpha():
            texts.append(text)
            line_numbers.append(number)
    for index, padding in padding_for(Flow(texts, lambda index: labels.get(texts[index].split()[-1]))).items():
        lines[line_numbers[index]] = padding + lines[line_numbers[index]]
    return "\n".join(lines)
