"""Builds a real shared library or DLL with HIP's exports, from LLVM IR, so that no C compiler is needed.

By itself it only lists its GPUs, which is all that another process can ask it. `attach` puts a `FakeHip` behind it.
"""

import ctypes
import subprocess

from llvmlite import binding

from gfxforge.runtime.gpu import abi
from gfxforge.toolchain import llvm
from tests.runtime.fake_hip import properties, symbols

FREE_BYTES = 13 << 30
FAULTS = {"crashes": "store volatile i32 0, ptr null", "hangs": "call i32 @pause()"}  # the second only on Linux


def build(path, gpus, version=(7, 1), fault=None):
    """Each of `gpus` has the arguments of `properties`. With a `fault`, counting them does that."""
    return link(path, _source(gpus, version, fault, "dllexport" if path.suffix == ".dll" else ""))


def link(path, ir, *more_options):
    is_dll = path.suffix == ".dll"
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = binding.Target.from_triple("x86_64-pc-windows-msvc" if is_dll else "x86_64-unknown-linux-gnu")
    module = binding.parse_assembly(ir)
    path.parent.mkdir(parents=True, exist_ok=True)
    relocatable = path.with_name("mock.o")
    relocatable.write_bytes(target.create_target_machine(reloc="pic", codemodel="small").emit_object(module))
    options = ["-flavor", "link", "/dll", "/noentry", "/noimplib", f"/out:{path.name}"]
    command = [llvm.tools_prefix() / "bin/ld.lld", *(options if is_dll else ["-shared", "-o", path.name]), "mock.o"]
    subprocess.run([*command, *more_options], cwd=path.parent, check=True)
    relocatable.unlink()
    return path


def attach(path, fake):
    library = ctypes.CDLL(str(path))
    for name in symbols(fake.release).values():
        ctypes.c_void_p.in_dll(library, f"behind_{name}").value = ctypes.cast(
            fake.callbacks[name], ctypes.c_void_p
        ).value


def _source(gpus, version, fault, export):
    described = [properties(version, **gpu) for gpu in gpus]
    size, table = len(described[0]) if gpus else 0, "".join(f"\\{byte:02x}" for byte in b"".join(described))
    answers = {
        "version": _answer("i32", version[0] * 10_000_000 + version[1] * 100_000),
        "device_count": f"{FAULTS.get(fault, '')}\n{_answer('i32', len(gpus)) if gpus else 'ret i32 100'}",
        "memory_info": _answer("i64", FREE_BYTES),
        "set_device": "ret i32 0",
        "error_name": _answer("ptr", "@failure"),
        "error_text": _answer("ptr", "@failure"),
        "device_properties": f"""
            %index = trunc i64 %a1 to i32
            %from = getelementptr [{size} x i8], ptr @gpus, i32 %index
            %out = inttoptr i64 %a0 to ptr
            call void @llvm.memcpy.inline(ptr %out, ptr %from, i64 {size}, i1 false)
            ret i32 0""",
    }
    parts = [
        f'@gpus = private constant [{size * len(gpus)} x i8] c"{table}"',
        '@failure = private constant [9 x i8] c"mockFail\\00"',
        "declare i32 @pause()",
        *(f"define {export} ptr @{name}() {{ ret ptr @failure }}" for name in abi.HIP_5_ERROR_DESCRIPTIONS),
    ]
    for key, name in symbols(version).items():
        parameters = ", ".join(f"i64 %a{n}" for n in range(len(abi.FUNCTIONS[key].parameters)))
        parts.append(f"""
            @behind_{name} = {export} global ptr null
            define {export} i32 @{name}({parameters}) {{
              %behind = load ptr, ptr @behind_{name}
              %is_alone = icmp eq ptr %behind, null
              br i1 %is_alone, label %alone, label %attached
            attached:
              %status = call i32 %behind({parameters})
              ret i32 %status
            alone:
              {answers.get(key, "ret i32 801")}
            }}""")
    return "\n".join(parts)


def _answer(kind, value):
    """Stores it through the first parameter, or for an error's description the second."""
    return f"%out = inttoptr i64 %a{int(kind == 'ptr')} to ptr\nstore {kind} {value}, ptr %out\nret i32 0"
