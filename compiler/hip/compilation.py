"""The steps from HIP source to a linked object."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...hardware.arch import Arch, get_arch
from ...toolchain import hiprtc, llvm
from ...toolchain.forking import slow_cached_property
from ..backend import require_wave_size
from ..targets.lookup import target_for
from .headers import headers
from .options import Defines, clang_options, optimisation_level
from .retarget import front_end_chip, retargeted, true_macros
from .source import Source, read_source
from .symbols import keeping_only, kernels_in, renamed

_FRONT_END = (
    "-std=c++17",
    "-Werror=unknown-warning-option",
    "-mcode-object-version=5",
    *("-Xclang", "-disable-llvm-passes"),  # the LLVM that knows the chip optimises
    *("-gline-tables-only", "-fhip-kernel-arg-name"),  # for the emulator's faults
    *("-fdebug-compilation-dir=.", "-fuse-cuid=none"),  # the same bytes in any folder
    "-DHIP_ENABLE_WARP_SYNC_BUILTINS=",  # the built-in header is read before a source could define it
)
_PRELUDE = "#include <gfxforge/assert.h>\n"


class HipError(ValueError):
    """The source does not compile. The message has the compiler's own lines."""


@dataclass(frozen=True)
class _Llc:
    """The `CodeGenerator` that a target is given."""

    ir: str
    options: Sequence[str]
    wave_size: int

    def emit_assembly(self) -> str:
        return llvm.generate_code(self.ir, *self.options).decode(errors="replace")

    def emit_object(self) -> bytes:
        return llvm.generate_code(self.ir, *self.options, "-filetype=obj")


@dataclass(frozen=True)
class CompiledHip:
    binary: bytes = field(repr=False)  # the linked hsaco
    arch: Arch
    kernels: Mapping[str, str]  # for each kernel's symbol, its name in C++
    log: str = field(repr=False)  # the compiler's warnings
    _llc: _Llc = field(repr=False)

    @property
    def wave_size(self) -> int:
        return self._llc.wave_size

    @property
    def llvm(self) -> str:
        """The IR that code generation was given."""
        return self._llc.ir

    @slow_cached_property
    def asm(self) -> str:
        return target_for(self.arch).assembly(self._llc)

    def symbol(self, name: str) -> str:
        """What `Module.kernel` takes for the kernel that C++ calls `name`."""
        if name in self.kernels:
            return name
        found = [symbol for symbol, known in self.kernels.items() if "".join(known.split()) == "".join(name.split())]
        if len(found) > 1:
            raise ValueError(f"{len(found)} kernels are called {name}; give a symbol: {', '.join(found)}")
        if not found:
            raise ValueError(f"the object has no kernel {name!r}; it has {', '.join(self.kernels.values())}")
        return found[0]


def compile_hip(
    source: str | os.PathLike[str],
    arch: Arch | str,
    *,
    kernels: Sequence[str] | Mapping[str, str] = (),
    includes: Sequence[str | os.PathLike[str]] = (),
    defines: Defines = (),
    flags: Sequence[str] = (),
    wave_size: int | None = None,
    mode: str | None = None,
) -> CompiledHip:
    """Compiles a file, or text. The same input always gives the same bytes.

    `kernels` are name expressions such as `ops::scale<float>`, which instantiate templates. If there are any, the
    object holds only those. As a mapping, its keys become their symbols.
    """
    arch = get_arch(arch)
    if not arch.is_amd:
        raise ValueError(f"HIP compiles for AMD's architectures, not {arch}")
    for what, given in {"kernels": kernels, "includes": includes, "defines": defines, "flags": flags}.items():
        if isinstance(given, str | os.PathLike):
            raise ValueError(f"{what} takes a list, such as [{os.fspath(given)!r}]")
    if mode is not None and (mode not in ("wgp", "cu") or (mode == "wgp" and not arch.has_wgp_mode)):
        raise ValueError(f"the mode on {arch} is {'wgp or cu' if arch.has_wgp_mode else 'cu'}, not {mode!r}")
    wave_size, level, read = require_wave_size(arch, wave_size), optimisation_level(flags), read_source(source)
    expressions = _expressions(kernels)

    options = [f"--offload-arch={front_end_chip(arch)}", *_FRONT_END, level]
    options += ["-mwavefrontsize64"] if wave_size != arch.wave_size else []
    options += ["-mcumode"] if mode == "cu" else []
    options += [f"-iquote{read.folder}"] if read.folder else []
    options += clang_options(includes, defines, flags)
    # hiprtc appends the name expressions.
    text = f'{true_macros(arch)}{_PRELUDE}{read.numbered}#line 1 "<kernel names>"\n'
    ir, log, symbols = hiprtc.compile_source(text, options, headers(), expressions)
    if ir is None:
        raise HipError(f"{read.name} does not compile for {arch}:\n{log}{_advice(log, arch)}")
    ir, names = _chosen(ir, read, kernels, dict(zip(expressions, symbols, strict=True)))
    ir = _with_plain_file_names(retargeted(ir, arch))

    target = target_for(arch)
    features = target.features(wave_size) + (",+cumode" if mode == "cu" else "")
    machine = (level, f"-mcpu={target.processor}", f"-mattr={features}")
    try:
        llc = _Llc(llvm.optimise(ir.encode(), *machine, "-amdgpu-internalize-symbols"), machine, wave_size)
        return CompiledHip(target.binary(llc), arch, names, log, llc)
    except llvm.ToolError as error:
        raise HipError(f"{read.name} does not compile for {arch}:\n{error}") from None


def _expressions(kernels: Sequence[str] | Mapping[str, str]) -> list[str]:
    expressions = list(dict.fromkeys(kernels.values() if isinstance(kernels, Mapping) else kernels))
    for expression in expressions:
        if not expression.strip() or re.search(r'[\0\r\n;"\\]', expression):
            raise ValueError(f"{expression!r} is not the name of a kernel")
    for symbol in kernels if isinstance(kernels, Mapping) else ():
        if not re.fullmatch(r"[A-Za-z_]\w*", symbol, re.ASCII):
            raise ValueError(f"a kernel's symbol is a C identifier, not {symbol!r}")
    return expressions


def _chosen(
    ir: str, source: Source, kernels: Sequence[str] | Mapping[str, str], symbols: Mapping[str, str]
) -> tuple[str, dict[str, str]]:
    """The IR with the kernels that were asked for, and their names by symbol. `symbols` are by expression."""
    defined = kernels_in(ir)
    if not kernels:
        if not defined:
            raise HipError(f"{source.name} defines no kernel. A template needs its arguments named: `scale<float>`")
        return ir, defined
    for expression, symbol in symbols.items():
        if symbol not in defined:
            raise HipError(f"{expression} is not a `__global__` function that {source.name} defines")
    ir = keeping_only(ir, set(symbols.values()))
    if not isinstance(kernels, Mapping):
        return ir, {symbol: expression for expression, symbol in symbols.items()}
    new_names = {symbols[expression]: name for name, expression in kernels.items()}
    if len(new_names) < len(kernels):
        raise ValueError(f"one kernel cannot have two symbols, as in {dict(kernels)}")
    return renamed(ir, new_names), dict(kernels)


def _with_plain_file_names(ir: str) -> str:
    """A relative name stays as the user gave it. Only some files have checksums, of which the assembler would warn."""
    ir = re.sub(r'(!DIFile\(filename: ")(?:\./)*([^"]*", directory: ")\."', r'\1\2"', ir)
    return re.sub(r', checksumkind: CSK_MD5, checksum: "\w+"', "", ir)


def _advice(log: str, arch: Arch) -> str:
    if front_end_chip(arch) != arch.name and "__builtin_amdgcn_" in log:
        return f"\nhiprtc does not know {arch}, so only {front_end_chip(arch)}'s builtins exist: see docs/hip.md"
    if re.search("file not found|hipLaunchKernel|hipConfigureCall|hipMalloc|hipError_t", log):
        return "\nOnly device code compiles, with the headers in docs/hip.md. Put host code in `#ifndef __HIPCC_RTC__`"
    return ""
