"""Lets hiprtc, whose LLVM 19 does not know the newest chips, make IR for them."""

import re

from ...hardware.arch import Arch

# The chip that clang is told, for each that it does not know. Both have the same waves and the same device library.
_NEAREST = {"gfx950": "gfx942", "gfx1153": "gfx1152", "gfx1250": "gfx1201"}
# Within a device, LLVM 19 gives these an instruction. LLVM 22 would make a compare-and-swap loop, unless told not to.
_INTEGER_ATOMIC = re.compile(
    r'^ +%\w+ = atomicrmw (?:volatile )?+[^f].* syncscope\("(?!one-as)(?!.*!amdgpu).*', re.MULTILINE
)


def front_end_chip(arch: Arch) -> str:
    return _NEAREST.get(arch.name, arch.name)


def true_macros(arch: Arch) -> str:
    """Goes before the user's text. HIP's own header has been read by then, with the macros that it knows."""
    if arch.name not in _NEAREST:
        return ""
    macros = {f"__{arch}__": "1", "__amdgcn_processor__": f'"{arch}"', "__amdgcn_target_id__": f'"{arch}"'}
    lines = [f"#undef {name}\n" for name in (f"__{front_end_chip(arch)}__", *macros)]
    return "".join([*lines, *(f"#define {name} {value}\n" for name, value in macros.items())])


def retargeted(ir: str, arch: Arch) -> str:
    """IR that names no chip or feature, so that the back end's own options decide, and with `arch`'s ISA version.

    An instruction that `arch` lacks is then an error, even in a library function that claimed the feature for it.
    """
    ir = re.sub(r"(?m)^attributes #.*", lambda line: re.sub(r' "target-(cpu|features)"="[^"]*"', "", line[0]), ir)
    ir = re.sub(r"(?m)^(attributes #\d+ = \{) \}", r"\1 nounwind }", ir)  # a group may not be empty
    ir = _INTEGER_ATOMIC.sub(r"\g<0>, !amdgpu.no.fine.grained.memory !{}, !amdgpu.no.remote.memory !{}", ir)
    # LLVM 22 reads `-munsafe-fp-atomics` from old bitcode into names that its own code generator no longer knows.
    ir = ir.replace("!amdgpu.no.fine.grained.host.memory ", "!amdgpu.no.fine.grained.memory ")
    ir = ir.replace("!amdgpu.no.remote.memory.access ", "!amdgpu.no.remote.memory ")
    version = int(arch.name[3:-2]) * 1000 + int(arch.name[-2], 16) * 100 + int(arch.name[-1], 16)
    return re.sub(r"(?m)^(@__oclc_ISA_version = .* i32 )\d+", rf"\g<1>{version}", ir)
