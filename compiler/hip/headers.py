"""The headers that a kernel may include. hiprtc has HIP's device API built in, but comes with no file to include."""

from functools import cache
from pathlib import Path

_FOLDER = Path(__file__).with_name("include")
# For each file in that folder, the names that lead to it.
_NAMES = {
    "assert.h": "assert.h cassert",
    "std_c.h": "cfloat climits cmath cstddef cstdint cstdio cstdlib cstring "
    "float.h limits.h math.h stddef.h stdint.h stdio.h stdlib.h string.h",
    "std_cxx.h": "algorithm limits type_traits utility",
    "runtime.h": "hip/device_functions.h hip/hip_bfloat16.h hip/hip_common.h hip/hip_complex.h "
    "hip/hip_cooperative_groups.h hip/hip_fp16.h hip/hip_math_constants.h hip/hip_runtime.h hip/hip_vector_types.h "
    "hip/hip_version.h hip/math_functions.h",
    "bf16.h": "hip/hip_bf16.h",
}


@cache
def headers() -> dict[str, str]:
    """Each one's text, by the name that `#include` takes."""
    files = {f"gfxforge/{file}": (_FOLDER / file).read_text(encoding="utf-8") for file in _NAMES}
    return files | {name: f"#include <gfxforge/{file}>\n" for file, names in _NAMES.items() for name in names.split()}
