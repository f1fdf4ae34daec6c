"""Build contracts: what a linked code object promises about itself."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from ..hardware.arch import get_arch
from .code_object import CodeObject, KernelInfo
from .llvm import disassemble

# Fields of the kernel descriptor, as (byte, mask).
_WGP_MODE = (51, 0x20)  # bit 29 of COMPUTE_PGM_RSRC1
_USES_DYNAMIC_STACK = (57, 0x08)
_ISAS_WITH_WGP_MODE = ("gfx10", "gfx11", "gfx12")


class ContractError(ValueError):
    """An object breaks its contract."""


@dataclass(frozen=True)
class Contract:
    """Holds for every kernel of an object. What is left out is not checked."""

    wave_size: int | None = None
    no_scratch: bool = False
    mode: str | None = None  # "wgp" or "cu"
    forbidden: tuple[str, ...] = ()  # patterns for whole mnemonics, such as "v_wmma*"

    def __post_init__(self) -> None:
        if self.wave_size not in (None, 32, 64):
            raise ValueError(f"a wave has 32 or 64 lanes, not {self.wave_size}")
        if self.mode not in (None, "wgp", "cu"):
            raise ValueError(f"the mode is 'wgp' or 'cu', not {self.mode!r}")

    def check(self, hsaco: bytes) -> None:
        """Raises an error that lists every breach."""
        code = CodeObject.parse(hsaco)
        breaches = [
            f"{kernel.name} {breach}"
            for kernel in code.kernels.values()
            for breach in self._breaches(kernel, code.arch)
        ]
        breaches += [f"the code has {count} of the forbidden {name}" for name, count in self._forbidden(hsaco).items()]
        if breaches:
            raise ContractError(f"the {code.arch} object breaks its contract: {'; '.join(breaches)}")

    def _breaches(self, kernel: KernelInfo, arch: str) -> Iterator[str]:
        if self.wave_size not in (None, kernel.wave_size):
            yield f"is wave{kernel.wave_size}, not wave{self.wave_size}"
        if self.no_scratch and (kernel.scratch_bytes or kernel.vgpr_spills):
            yield f"uses {kernel.scratch_bytes} bytes of scratch and spills {kernel.vgpr_spills} vector registers"
        if self.no_scratch and _is_set(kernel, _USES_DYNAMIC_STACK):
            yield "has a stack in scratch, of a size that is not known"
        mode = "wgp" if get_arch(arch).isa in _ISAS_WITH_WGP_MODE and _is_set(kernel, _WGP_MODE) else "cu"
        if self.mode not in (None, mode):
            yield f"runs in {mode.upper()} mode, not {str(self.mode).upper()} mode"

    def _forbidden(self, hsaco: bytes) -> Counter[str]:
        if not self.forbidden:
            return Counter()
        used = Counter(part.split()[0] for line in disassemble(hsaco) for part in line.text.split("::"))
        return Counter({name: count for name, count in used.items() if self._forbids(name)})

    def _forbids(self, mnemonic: str) -> bool:
        # Neither an encoding's suffix nor being half of a dual issue makes it another instruction.
        plain = mnemonic.replace("v_dual_", "v_")
        for suffix in ("_dpp", "_sdwa", "_e32", "_e64"):
            plain = plain.removesuffix(suffix)
        return any(fnmatchcase(name, pattern.lower()) for name in (mnemonic, plain) for pattern in self.forbidden)


def _is_set(kernel: KernelInfo, field: tuple[int, int]) -> bool:
    byte, mask = field
    return bool(kernel.descriptor[byte] & mask)
