"""AMD GPUs."""

import re
from collections.abc import Iterable, Sequence
from typing import ClassVar

from ...toolchain.llvm import TRIPLE, link
from ..ir.builder import Element, Value, current, llvm_type
from ..ir.dtypes import FP8_FORMATS, DType, address, boolean, f16, f32, i32, u16, u32, u64
from .atoms import atom_for
from .base import Approximation, CodeGenerator, ShufflingRead, Target
from .schedule import FENCE, Machine, scheduled

# What a launch need not set up. LLVM would find that out only in passes that we do not run.
_UNUSED_INPUTS = (
    "completion-action default-queue dispatch-id dispatch-ptr flat-scratch-init heap-ptr hostcall-ptr "
    "implicitarg-ptr lds-kernel-id multigrid-sync-arg queue-ptr workitem-id-y workitem-id-z"
)
# Without this note a fence also waits for global loads, and so for the prefetch.
_LDS_ONLY = ', !mmra !{!"amdgpu-synchronize-as", !"local"}'
_COPIES = '!{!"copies", !{!"lds"}}'  # an alias scope
_NO_VECTOR_LOADS, _NO_LDS_READS = 0x0F70, 0xC07F  # vmcnt(0) and lgkmcnt(0)
_RAW_BUFFER = 0x27000  # the last word of a descriptor of plain 32-bit data
_SCALAR_LINE, _MOST_PREFETCHED = 64, 24
_QUAD_PERMUTATIONS = {1: 0xB1, 2: 0x4E}
_DPP_ROW_XMASK = 0x160
_KERNEL_TO_QUOTE = re.compile(r"^(\t\.amdhsa_kernel )(?![\w.$]+$)(.+)$", re.ASCII | re.MULTILINE)


class Amdgpu(Target):
    triple = TRIPLE
    # LLVM's default is version 6, which older runtimes refuse. The node's number is one that no kernel's IR reaches.
    module_flags = (
        '!llvm.module.flags = !{!4000000000}\n!4000000000 = !{i32 1, !"amdhsa_code_object_version", i32 500}\n'
    )
    dynamic_lds = False
    alloca_space = ", addrspace(5)"
    alloca_pointer = "ptr addrspace(5)"
    record_pointer = "ptr addrspace(4)"
    record_passing = "byref"
    thread_intrinsic = "amdgcn.workitem.id.x"
    workgroup_intrinsic = "amdgcn.workgroup.id"
    approximations: ClassVar[dict[Approximation, str]] = {
        "exp2": "amdgcn.exp2",
        "log2": "amdgcn.log",
        "reciprocal": "amdgcn.rcp",
        "sqrt": "amdgcn.sqrt",
        "rsqrt": "amdgcn.rsq",
    }
    vector_results = True
    device_scope = "agent"
    # Without these, LLVM turns atomics into compare-and-swap loops even where the chip has the instruction.
    atomic_metadata = (
        ", !amdgpu.no.fine.grained.memory !{}, !amdgpu.no.remote.memory !{}, !amdgpu.ignore.denormal.mode !{}"
    )
    scalar_base_addresses = True
    fp8_saturates = False
    consecutive_copies = True
    # LLVM would wait for every copy before any read. Kernels wait for the copies that they read.
    lds_read_metadata = f", !noalias !{{{_COPIES}}}"

    @property
    def processor(self) -> str:
        return self.arch.name

    @property
    def wave_sizes(self) -> tuple[int, ...]:
        return (32, 64) if self.arch.has_wgp_mode else (self.arch.wave_size,)

    def features(self, wave_size: int) -> str:
        return f"+wavefrontsize{wave_size}"

    def scheduled(self, lines: Sequence[str]) -> Iterable[str]:
        return scheduled(lines, self._machine())

    def _machine(self) -> Machine:
        arch, key = self.arch, atom_for(self.arch).key
        cycles = 2 * key.m * key.n * key.k * arch.simds_per_cu // arch.matrix_flops
        slots = cycles * arch.vector_lanes // arch.simds_per_cu // arch.wave_size
        return Machine(
            shadow=slots // 2 if arch.matrix_overlaps_vector else 0,  # the SIMD's other waves need the rest
            transcendental=2 if arch.matrix_flops >= 4096 else 4,  # from CDNA4 on
            read_ahead=32 if arch.addressable_vgprs > 256 else 16,
            started_early=32,
            sinks_products=arch.has_wgp_mode,
            bound_by_memory=current().bound_by_memory,
        )

    def assembly(self, llvm: CodeGenerator) -> str:
        """LLVM quotes a name such as `größe` everywhere but in this directive, which its assembler then refuses."""
        return _KERNEL_TO_QUOTE.sub(r'\1"\2"', llvm.emit_assembly())

    def binary(self, llvm: CodeGenerator) -> bytes:
        return link(llvm.emit_object())

    def definition(self, signature: str) -> str:
        return f"define amdgpu_kernel void {signature} #0 !reqd_work_group_size !2"

    def attributes(self) -> list[str]:
        builder = current()
        unused = [*_UNUSED_INPUTS.split(), *(f"workgroup-id-{axis}" for axis in "yz" if axis not in builder.grid_axes)]
        attributes = [f'"amdgpu-flat-work-group-size"="{builder.threads},{builder.threads}"']
        attributes += [f'"amdgpu-no-{name}"' for name in unused]
        if self.arch.max_vgprs > self.arch.addressable_vgprs:
            # Accumulators in ordinary registers need no copies for the softmax.
            attributes.append('"amdgpu-agpr-alloc"="0"')
        return attributes

    def lds_declaration(self, size: int) -> str:
        return f"internal addrspace(3) global [{size} x i8] poison, align 256"

    def load_field(self, record: str, offset: int, dtype: DType) -> Value:
        """In a pinned scope the address depends on the thread's index, which keeps the load there."""
        builder = current()
        if pinned := builder.pinned_thread:
            zero = builder.pure(f"and {self.read_first_lane(pinned)}, 4096", i32)
            moved = builder.pure(f"getelementptr inbounds i8, {record}, {zero}", address)
            record = f"{self.record_pointer} {moved.text}"
        return super().load_field(record, offset, dtype)

    def prefetch_record(self, record: str, first: int, stop: int) -> None:
        """Fields are loaded where they are used, so the misses would come one after another."""
        offsets = [*range(first, stop - 4, _SCALAR_LINE), stop - 4][:_MOST_PREFETCHED]
        if len(offsets) > 3:
            builder = current()
            places = [builder.pure(f"getelementptr i8, {record}, i64 {offset}", address).text for offset in offsets]
            # Were they not volatile, LLVM would keep these words in registers until their fields are used.
            words = [
                str(builder.effect(f"load volatile i32, {self.record_pointer} {at}, align 4", u32)) for at in places
            ]
            builder.lines.append(f'call void asm sideeffect "", "{",".join("s" * len(words))}"({", ".join(words)})')

    def pointer_field(self, parameter: str, record: str, offset: int) -> Value:
        # LLVM would load the parameter at the kernel's entry, and hold it in registers until its last use.
        return self.load_field(record, offset, address)

    def read_own_lane(self, thread: Value) -> Value:
        return _dpp(thread, "u0xE4")

    def read_first_lane(self, value: Value) -> Value:
        return current().call("amdgcn.readfirstlane", i32, 1, value)

    def fence_schedule(self) -> None:
        current().lines.append(FENCE)

    def read_lane(self, word: Value, lane: Value) -> Value:
        builder = current()
        return builder.call("amdgcn.ds.bpermute", u32, 1, builder.pure(f"shl {lane}, 2", i32), word, pure=False)

    def exchange(self, word: Value, mask: int) -> Value:
        if mask in _QUAD_PERMUTATIONS or (mask < 16 and self.arch.isa != "gfx9"):
            return _dpp(word, _QUAD_PERMUTATIONS.get(mask, _DPP_ROW_XMASK | mask))
        if self.arch.isa == "gfx9":
            return _swizzle(word, mask << 10 | 0x1F)
        same_places = "i32 u0x76543210, i32 u0xFEDCBA98"
        return current().call("amdgcn.permlanex16", u32, 1, "i32 poison", word, same_places, "i1 0, i1 1", pure=False)

    def read_half_wave(self, word: Value, half: int) -> Value:
        """Through the LDS crossbar: a swap and a select would compete with the multiplications for the vector unit."""
        return _swizzle(word, half << 9 | 0x0F)

    def any_lane(self, condition: Value) -> Value:
        builder = current()
        ballot = builder.call("amdgcn.ballot", u64 if self.arch.wave_size == 64 else u32, 1, condition, pure=False)
        return builder.pure(f"icmp ne {ballot}, 0", boolean)

    def barrier(self) -> None:
        _fenced("workgroup", "amdgcn.s.barrier")

    def wave_barrier(self) -> None:
        _fenced("wavefront", "amdgcn.wave.barrier")

    def copy_async(self, source: Value, destination: Value, parts: tuple[Value, Value] | None) -> None:
        builder, scope = current(), f", !alias.scope !{{{_COPIES}}}"
        if parts:
            make = f"@llvm.amdgcn.make.buffer.rsrc({parts[0]}, i16 0, i64 u0xFFFFFFFF, i32 {_RAW_BUFFER})"
            buffer = builder.pure(f"call ptr addrspace(8) {make}", address).text
            arguments = f"ptr addrspace(8) {buffer}, {destination}, i32 16, {parts[1]}, i32 0, i32 0, i32 0"
            builder.lines.append(f"call void @llvm.amdgcn.raw.ptr.buffer.load.lds({arguments}){scope}")
            return
        # LLVM 22 takes this instruction to count in lgkmcnt too, and so would wait too little for an earlier read
        # (llvm-project#179305).
        copy = f"call void @llvm.amdgcn.global.load.lds({source}, {destination}, i32 16, i32 0, i32 0){scope}"
        builder.lines.append(f"call void @llvm.amdgcn.s.waitcnt(i32 {_NO_LDS_READS}) {copy} {FENCE}")

    def wait_for_copies(self) -> None:
        current().call_void("amdgcn.s.waitcnt", f"i32 {_NO_VECTOR_LOADS}")

    @property
    def shuffling_reads(self) -> Sequence[ShufflingRead]:
        return (ShufflingRead("l0 l1", "l2 l3 s0 s1 l4 l5", "amdgcn.ds.read.tr16.b64"),)

    def read_shuffling(self, read: ShufflingRead, at: Value, dtype: DType) -> list[Value]:
        builder = current()
        call = f"call {llvm_type(u16, read.count)} @llvm.{read.intrinsic}({at}){self.lds_read_metadata}"
        return [builder.bitcast(builder.effect(call, u16, read.count), dtype)]

    def pack(self, elements: Sequence[Element]) -> Value:
        """16-bit elements from different registers take one byte permutation a pair. LLVM would move each half."""
        builder, pairs = current(), list(zip(elements[::2], elements[1::2], strict=False))
        scattered = all(low is not high and low.count % 2 == high.count % 2 == 0 for (low, _), (high, _) in pairs)
        if not (elements[0][0].dtype.bits == 16 and pairs and scattered):
            return builder.gather(elements)

        def word(value: Value, index: int) -> Value:
            return builder.gather([(builder.bitcast(value, u32), index // 2)])

        words = []
        for low, high in pairs:
            selector = 0x0100 + 0x0202 * (low[1] % 2) | (0x0504 + 0x0202 * (high[1] % 2)) << 16
            words += _permute_bytes(word(*high), word(*low), selector).elements()
        return builder.gather(words)

    def upper_halves(self, low: Value, high: Value) -> Value:
        return _permute_bytes(high, low, "u0x07060302")

    def spread_bytes(self, word: Value, half: int) -> Value:
        return _permute_bytes(word, word, (0x010C000C, 0x030C020C)[half])

    def exact_f16(self, pair: Value) -> Value:
        builder = current()
        return builder.call("amdgcn.cvt.pkrtz", f16, 2, *(builder.gather([each]) for each in pair.elements()))

    def decode_fp8(self, word: Value, dtype: DType) -> list[Value]:
        intrinsic = f"amdgcn.cvt.pk.f32.{_fp8_name(dtype)}"
        return [current().call(intrinsic, f32, 2, word, f"i1 {half}") for half in (0, 1)]

    def encode_fp8(self, numbers: Sequence[Value], dtype: DType) -> Value:
        builder, intrinsic = current(), f"amdgcn.cvt.pk.{_fp8_name(dtype)}.f32"
        low = builder.call(intrinsic, u32, 1, *numbers[:2], "i32 0", "i1 0")
        return builder.call(intrinsic, u32, 1, *numbers[2:], low, "i1 1")


def _dpp(value: Value, control: int | str) -> Value:
    arguments = f"i32 poison, {value}, i32 {control}, i32 15, i32 15, i1 1"
    return current().call("amdgcn.update.dpp", value.dtype, 1, arguments, pure=False)


def _swizzle(word: Value, pattern: int) -> Value:
    return current().call("amdgcn.ds.swizzle", u32, 1, word, f"i32 {pattern}", pure=False)


def _permute_bytes(high: Value, low: Value, selector: int | str) -> Value:
    return current().call("amdgcn.perm", u32, 1, high, low, f"i32 {selector}")


def _fenced(scope: str, intrinsic: str) -> None:
    builder = current()
    builder.lines.append(f'fence syncscope("{scope}") release{_LDS_ONLY}')
    builder.call_void(intrinsic)
    builder.lines.append(f'fence syncscope("{scope}") acquire{_LDS_ONLY}')


def _fp8_name(dtype: DType) -> str:
    return "bf8" if FP8_FORMATS[dtype].mantissa_bits == 2 else "fp8"
