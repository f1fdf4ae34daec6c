"""`compile_hip`: sources, names, options, architectures and refusals."""

import re

import numpy as np
import pytest

from gfxforge.compiler.hip import HipError, compile_hip
from gfxforge.emulator import Fault
from gfxforge.hardware.arch import get_arch
from gfxforge.toolchain import conda, host
from gfxforge.toolchain.code_object import CodeObject
from tests.hip_source.running import load

FILL = "__global__ void fill(int* out) { out[threadIdx.x] = VALUE; }\n"
NAMES = """
namespace ops {
template <class T, int N> __global__ void scale(T* x) { x[threadIdx.x] *= N; }
}
__global__ void clear(int* x) { *x = 0; }
__global__ void clear(float* x) { *x = 0; }
extern "C" __global__ void plain(int* x) { *x = 1; }
__device__ int helper() { return 1; }
"""


def first_value(result, name="fill"):
    out = np.full(1, 5, np.int32)
    load(result, name).launch(1, 1, [out])
    return out[0]


# One of each family, and each that hiprtc does not know.
@pytest.mark.parametrize(
    "name",
    [
        "gfx900",
        "gfx906",
        "gfx908",
        "gfx90a",
        "gfx942",
        "gfx950",
        "gfx1010",
        "gfx1032",
        "gfx1100",
        "gfx1153",
        "gfx1201",
        "gfx1250",
    ],
)
def test_an_architecture_has_its_own_macros_and_code(name):
    text = f"""
    #if !defined(__{name}__) || defined(__gfx942__) + defined(__gfx1152__) + defined(__gfx1201__) != KNOWN
    #error the macros of another chip
    #endif
    __global__ void chip(char* name, double* x) {{
      __builtin_memcpy(name, __amdgcn_processor__, sizeof(__amdgcn_processor__) - 1);
      x[1] = exp(x[0]) * warpSize;
    }}"""
    result = compile_hip(text, name, defines={"KNOWN": name in ("gfx942", "gfx1201")})
    said, x = np.zeros(len(name), np.uint8), np.ones(2)
    load(result, "chip").launch(1, 1, [said, x])
    assert (said.tobytes().decode(), x[1]) == (name, pytest.approx(np.e * get_arch(name).wave_size, rel=1e-15))


def test_gfx950_has_its_own_lds_and_instructions():
    text = """
    typedef _Float16 half8 __attribute__((ext_vector_type(8)));
    typedef float f4 __attribute__((ext_vector_type(4)));
    __device__ f4 mfma(half8, half8, f4, int, int, int) __asm("llvm.amdgcn.mfma.f32.16x16x32.f16");
    __global__ void big(float* out) {
      __shared__ float tile[40000];
      tile[threadIdx.x * 600] = mfma(half8(1), half8(2), f4(threadIdx.x), 0, 0, 0).x;
      __syncthreads();
      unsigned packed;
      asm("v_cvt_pk_bf16_f32 %0, 0, %1" : "=v"(packed) : "v"(tile[(63 - threadIdx.x) * 600]));
      out[threadIdx.x] = __uint_as_float(packed);
    }"""
    out = np.zeros(64, np.float32)
    load(compile_hip(text, "gfx950"), "big").launch(1, 64, [out])
    assert (out == 64 + np.arange(64)[::-1]).all()


@pytest.mark.parametrize(
    ("arch", "statement", "cause"),
    [
        ("gfx950", "__builtin_amdgcn_permlane16_swap(1, 2, 0, 0)", "permlane16_swap.*only gfx942's builtins"),
        ("gfx950", "*x = __builtin_amdgcn_mfma_f32_16x16x8_xf32(x->xy, x->zw, *x, 0, 0, 0)", "mfma.f32.16x16x8.xf32"),
        ("gfx942", "__shared__ F big[5000]; big[threadIdx.x] = *x; __syncthreads(); *x = big[9]", r"\(80000\) exceeds"),
        ("gfx1100", 'asm volatile("v_nonsense")', "invalid instruction.*v_nonsense"),
        ("gfx1100", "elsewhere()", r"undefined .*symbol: elsewhere\(\)"),
    ],
)
def test_what_a_chip_cannot_do_is_named(arch, statement, cause):
    text = "typedef float F __attribute__((ext_vector_type(4))); __device__ void elsewhere();\n"
    with pytest.raises(HipError, match=f"(?s)does not compile for {arch}.*{cause}"):
        compile_hip(f"{text}__global__ void k(F* x) {{ {statement}; }}", arch)


def test_every_kernel_is_kept_unless_some_are_named():
    result = compile_hip(NAMES, "gfx942")
    assert result.kernels == {"_Z5clearPi": "clear", "_Z5clearPf": "clear", "plain": "plain"}
    assert (first_value(result, "plain"), first_value(result, "_Z5clearPi")) == (1, 0)
    with pytest.raises(ValueError, match=r"2 kernels are called clear; give a symbol: _Z5clearPi"):
        result.symbol("clear")
    with pytest.raises(ValueError, match="no kernel 'scale'; it has clear"):
        result.symbol("scale")


def test_name_expressions_instantiate_and_choose():
    result = compile_hip(NAMES, "gfx942", kernels=["ops::scale<int, 3>", "ops::scale<int, 4>"])
    assert set(CodeObject.parse(result.binary).kernels) == set(result.kernels)
    assert [first_value(result, name) for name in ("ops::scale<int,3>", "ops::scale<int, 4>")] == [15, 20]


def test_a_kernel_takes_the_symbol_that_it_is_given_even_from_another():
    result = compile_hip(NAMES, "gfx1250", kernels={"plain": "ops::scale<int, 3>", "one": "plain"})
    assert set(CodeObject.parse(result.binary).kernels) == {"plain", "one"}
    assert (first_value(result, "plain"), first_value(result, "one")) == (15, 1)


@pytest.mark.parametrize(
    ("text", "kernels", "cause"),
    [
        (NAMES, ["absent"], "<kernel names>.*undeclared identifier 'absent'"),
        (NAMES, ["helper"], "helper is not a `__global__` function"),
        ("template <class T> __global__ void k(T*) {}", [], "defines no kernel. A template needs"),
        ("#include <iostream>\n", [], "(?s)'iostream' file not found.*Only device code"),
        ("#include <unistd.h>\n", [], "'unistd.h' file not found"),  # not even this machine's
    ],
    ids=["absent", "no kernel", "template", "host code", "host header"],
)
def test_a_source_with_nothing_to_compile_is_refused(text, kernels, cause):
    with pytest.raises(HipError, match=cause):
        compile_hip(text, "gfx942", kernels=kernels)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"flags": ["-mllvm"]}, "'-mllvm' is not supported"),
        ({"flags": ["-Wl,-s"]}, "not supported"),
        ({"flags": "-O2"}, r"flags takes a list, such as \['-O2'\]"),
        ({"defines": ["A B"]}, "NAME or NAME=VALUE"),
        ({"defines": {"A": "1\n2"}}, "on one line"),
        ({"includes": ["absent"]}, "include folder absent does not exist"),
        ({"kernels": [""]}, "not the name of a kernel"),
        ({"kernels": {"a b": "fill"}}, "C identifier"),
        ({"wave_size": 32}, "waves of 64 lanes"),
        ({"mode": "wgp"}, "the mode on gfx942 is cu"),
    ],
)
def test_a_bad_option_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        compile_hip(FILL, "gfx942", **options)


def test_an_unknown_warning_flag_is_refused():
    with pytest.raises(HipError, match="unknown warning option '-Wnonsense'"):
        compile_hip(FILL, "gfx942", defines=["VALUE"], flags=["-Wnonsense"])


def test_the_wave_size_and_mode_reach_the_source_and_the_object():
    result = compile_hip(FILL, "gfx1100", defines=["VALUE=warpSize + __AMDGCN_CUMODE__"], wave_size=64, mode="cu")
    (info,) = CodeObject.parse(result.binary).kernels.values()
    assert (first_value(result), info.wave_size, info.in_wgp_mode(result.arch)) == (65, 64, False)


def test_flags_reach_the_machine_code():
    text = """__global__ void k(float* x, int* n) {
      x[0] = x[1] * x[2] + x[3];
      x[4] /= x[5];
      atomicOr(n + threadIdx.x, 3);
      atomicAdd(x + threadIdx.x, 1.0f);
    }"""
    flags = ["-ffp-contract=off", "-munsafe-fp-atomics", "-fno-hip-fp32-correctly-rounded-divide-sqrt"]
    default, changed = (compile_hip(text, "gfx1100", flags=each).asm for each in ([], flags))
    names = ("v_fma", "v_div_fixup", "global_atomic_cmpswap", "global_atomic_add_f32", "global_atomic_or")
    assert [name in default for name in names] == [True, True, True, False, True]
    assert [name in changed for name in names] == [False, False, False, True, True]


def write_project(folder, encoding="utf-8", newline="\n"):
    files = {
        'src "é"/fill.hip': f'// ö\n#include "near.h"\n#include <far.h>\n#define VALUE \\\n NEAR + FAR + GIVEN\n{FILL}',
        'src "é"/near.h': "#define NEAR 100\n",
        "my include/far.h": "#define FAR 20\n",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding=encoding, newline=newline)
    return 'src "é"/fill.hip'


def test_the_same_bytes_from_any_folder_editor_and_environment(tmp_path, monkeypatch):
    results = []
    for encoding, newline in [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("cp1252", "\r\n")]:
        name = write_project(tmp_path / encoding, encoding, newline)
        monkeypatch.chdir(tmp_path / encoding)
        results.append(compile_hip(name, "gfx1201", includes=["my include"], defines={"GIVEN": True}))
        monkeypatch.setenv("HIPRTC_COMPILE_OPTIONS_APPEND", "-DGIVEN=2")
    assert first_value(results[0]) == 121
    assert len({result.binary for result in results}) == 1
    with pytest.raises(Fault) as caught:
        load(results[0], "fill").launch(1, 2, [np.zeros(1, np.int32)])
    assert (caught.value.file, caught.value.line) == (name, 6)


def test_errors_and_warnings_have_the_file_and_line(tmp_path):
    (tmp_path / "a.hip").write_text(f"\n#warning careful\n{FILL}")
    with pytest.raises(
        HipError, match=re.escape(f"{tmp_path}/a.hip:3:53: error: use of undeclared identifier 'VALUE'")
    ):
        compile_hip(tmp_path / "a.hip", "gfx942")
    assert f"{tmp_path}/a.hip:2:2: warning: careful" in compile_hip(tmp_path / "a.hip", "gfx942", defines=["VALUE"]).log


def test_utf_16_and_a_missing_file_are_named(tmp_path):
    (tmp_path / "a.hip").write_text(FILL, encoding="utf-16")
    with pytest.raises(ValueError, match=r"a\.hip has a NUL byte, so it is binary or UTF-16"):
        compile_hip(tmp_path / "a.hip", "gfx942")
    with pytest.raises(FileNotFoundError, match=r"absent\.hip"):
        compile_hip("absent.hip", "gfx942")


def test_hiprtc_stays_out_of_this_process():
    compile_hip(FILL, "gfx942", defines=["VALUE"])
    assert not [path for path in host.loaded_libraries() if path.name.startswith(("libhiprtc", "libamd_comgr"))]


def test_a_prefix_without_hiprtc_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("GFXFORGE_HIPRTC", str(tmp_path))
    with pytest.raises(conda.InstallError, match=r"libhiprtc\.so\.6 is missing; correct or unset GFXFORGE_HIPRTC"):
        compile_hip(FILL, "gfx942")
