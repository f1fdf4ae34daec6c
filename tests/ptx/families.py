"""Makes a kernel for each instruction family in data/families/, and the operands that are hardest on it.

A line there is `TYPE [BOUND...]: INSTRUCTIONS`, and `<a,b>` stands for each of its choices. The operands are %f (f32),
%d (f64), %h and %hh (f16, f16x2), %b and %bb (bf16), %s, %r and %l (16 to 64 bits), %n (small counts), %a (angles) and
%p, each numbered 0 to 3. Numbers 0 to 2 go together, and 3 is for instructions with one operand. %t and %u are
temporaries. The result, in %o16, %o32, %o64 or %op, becomes one column of the output.
"""

import re
from itertools import product
from pathlib import Path

import ml_dtypes
import numpy as np

FOLDER = Path(__file__).parent / "data" / "families"
FAMILIES = sorted(path.stem for path in FOLDER.glob("*.txt"))
BLOCK = 128

_CHOICES = re.compile(r"<([^<>]*)>")
# Each register's pool of operands, and its width.
_REGISTERS = {
    "f": ("f32", 32),
    "d": ("f64", 64),
    "h": ("f16", 16),
    "hh": ("f16", 32),
    "b": ("bf16", 16),
    "bb": ("bf16", 32),
    "s": ("i16", 16),
    "r": ("i32", 32),
    "l": ("i64", 64),
    "n": ("counts", 32),
    "a": ("angles", 32),
    "p": ("truths", 1),
}
_FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}


def forms(family):
    """The text of each column's instructions, with the rule that it is compared by."""
    for line in (FOLDER / f"{family}.txt").read_text().splitlines():
        head, _, template = line.partition(": ")
        kind, *bounds = head.split()
        rule = {"type": kind if kind in _FLOATS else "bits"}
        rule |= {key: float(value) for key, value in (bound.split("=") for bound in bounds)}
        parts = _CHOICES.split(template)
        for choice in product(*([part] if at % 2 == 0 else part.split(",") for at, part in enumerate(parts))):
            yield "".join(choice), rule | {"name": "".join(choice)}


def _registers(family):
    text = " ".join(form for form, _ in forms(family))
    return [name for name in _REGISTERS if re.search(rf"%{name}\d", text)]


def _pools(family):
    return list(dict.fromkeys(_REGISTERS[name][0] for name in _registers(family)))


def ptx(family):
    texts = [text for text, _ in forms(family)]
    parameters = ", ".join(f".param .u64 {name}" for name in [*_pools(family), "results"])
    lines = [
        ".version 8.4\n.target sm_90\n.address_size 64",
        f".visible .entry {family}({parameters})\n{{",
        ".reg .pred %op, %tp; .reg .b16 %o16, %u<2>; .reg .b32 %o32, %t<3>; .reg .b64 %o64, %at, %out;",
        f"mov.u32 %t0, %ctaid.x; mov.u32 %t1, %tid.x; mad.lo.u32 %t2, %t0, {BLOCK}, %t1;",
        f"ld.param.u64 %out, [results]; mad.wide.u32 %out, %t2, {8 * len(texts)}, %out;",
    ]
    for name in _registers(family):
        pool, width = _REGISTERS[name]
        lines.append(f".reg .{'pred' if width == 1 else f'b{width}'} %{name}<4>;")
        lines.append(f"ld.param.u64 %at, [{pool}]; mad.wide.u32 %at, %t2, 32, %at;")
        for i in range(4):
            load = f"ld.global.b32 %t0, [%at+{8 * i}]; setp.ne.u32 %p{i}, %t0, 0;"
            lines.append(load if width == 1 else f"ld.global.b{width} %{name}{i}, [%at+{8 * i}];")
    for column, text in enumerate(texts):
        width = re.findall(r"%o(16|32|64|p)", text)[-1]
        lines.append(text if text.endswith(";}") else f"{text};")
        if width == "p":
            lines.append("selp.b32 %o32, 1, 0, %op;")
            width = "32"
        lines.append(f"st.global.b{width} [%out+{8 * column}], %o{width};")
    return "\n".join([*lines, "ret;\n}\n"])


def launch(family, rows=512):
    """The arrays and the launch of a family's kernel."""
    rules = [rule for _, rule in forms(family)]
    arrays = {pool: _operands(pool, rows) for pool in _pools(family)}
    arrays["results"] = np.zeros((rows, len(rules)), np.uint64)
    args = [{"buffer": name} for name in arrays]
    return arrays, [
        {"entry": family, "grid": rows // BLOCK, "block": BLOCK, "args": args, "compare": {"results": rules}}
    ]


def _operands(pool, rows):
    random = np.random.default_rng(list(pool.encode()))
    if pool in _FLOATS:
        with np.errstate(all="ignore"):
            bits = _floats(np.dtype(_FLOATS[pool]), rows, random)
        return bits | random.permutation(bits) << np.uint64(16) if pool.endswith("16") else bits
    if pool == "angles":
        return random.uniform(-2 * np.pi, 2 * np.pi, (rows, 4)).astype(np.float32).view(np.uint32).astype(np.uint64)
    if pool == "truths":
        return random.integers(0, 2, (rows, 4), np.uint64)
    if pool == "counts":
        counts = random.choice([*range(36), *range(62, 67), 0, 0, 16, 32, 255, 256, 259, 2**31, 2**32 - 1], (rows, 4))
        counts[:, 3] = np.repeat(random.choice([0, 7], rows // 32), 32)  # the same across most warps
        counts[random.integers(0, rows, rows // 100), 3] = 1
        return counts.astype(np.uint64)
    return _integers(int(pool[1:]), rows, random)


def _with_edges(values, edges, random):
    """Every pair of edge values comes first in operands 0 and 1."""
    pairs = np.array(list(product(edges, edges)), values.dtype)
    values[: len(pairs), :2] = pairs
    values[: len(pairs), 2] = random.choice(np.array(edges, values.dtype), len(pairs))
    values[: len(edges), 3] = edges
    return values


def _integers(width, rows, random):
    top = 2**width
    values = random.integers(0, top, (rows, 4), np.uint64)
    values >>= random.integers(0, width, (rows, 4), np.uint64) * random.integers(0, 2, (rows, 4), np.uint64)
    # A one followed by zeros is a tie for some floating-point format.
    zeros = random.integers(0, width, rows // 2, np.uint64)
    values[::2, 3] = (values[::2, 3] >> zeros | np.uint64(1)) << zeros
    values = np.where(random.random((rows, 4)) < 0.25, ~values + np.uint64(1), values) & np.uint64(top - 1)
    edges = [0, 1, 2, 127, 128, 255, 2 ** (width // 2), top // 2 - 1, top // 2, top // 2 + 1, top - 2, top - 1]
    return _with_edges(values, edges, random)


def _floats(dtype, rows, random):
    info, unsigned = ml_dtypes.finfo(dtype), np.dtype(f"u{dtype.itemsize}")
    tiny, huge, eps = float(info.smallest_normal), float(info.max), float(info.eps)

    def spread(count, low, high):
        return random.choice([-1, 1], count) * np.exp2(random.uniform(low, high, count))

    def nudged(values):
        bits = np.asarray(values, np.float64).astype(dtype).view(unsigned)
        return (bits + random.choice([-2, -1, 0, 0, 0, 1], bits.shape).astype(unsigned)).view(dtype)

    count = rows // 8
    values = spread((rows, 4), -4, 4).astype(dtype)
    a, b = (values[:, i].astype(np.float64) for i in range(2))
    whole, cancels, underflows, small, short = (slice(-(i + 1) * count, -i * count or None) for i in range(5))
    values[whole] = random.integers(0, 2 ** (8 * dtype.itemsize), (count, 4), unsigned).view(dtype)
    values[cancels, 2] = nudged(-a[cancels] * b[cancels])
    # Products and quotients at the edge of the normal range, where flushing and rounding meet.
    scale = np.exp2(random.integers(0, 3, count))
    factor = np.where(random.random(count) < 0.5, 1 / scale, a[underflows])
    values[underflows, 1] = factor.astype(dtype)
    values[underflows, 0] = nudged(np.where(np.arange(count) % 3, tiny / factor, tiny * factor))
    values[underflows, 2] = (random.choice([0, 0, -0.0, 2 * tiny, -2 * tiny], count)).astype(dtype)
    values[small, :3] = (spread((count, 3), -info.nmant, 3) * [tiny, 1, tiny]).astype(dtype)
    # Short significands make ties, and a far smaller addend breaks them.
    digits = random.integers(1, 2 ** (info.nmant // 2 + 2), (count, 2))
    values[short, :2] = (digits / 2 ** (info.nmant // 2)).astype(dtype)
    values[short, 2] = spread(count, -3 * info.nmant, 2 * info.nmant).astype(dtype)

    # One operand: on and beside the ties of every narrower format, and the ends of their ranges.
    precision = random.choice([2, 3, 4, 8, 11, 24], rows)
    exponents = random.choice([*range(-26, 18), *range(-3, 9), 31, 32, 63, 64, -126, -127, -133, -140, -150, 127], rows)
    significands = np.where(
        random.random(rows) < 0.15, 2**precision - 1, random.integers(2**precision // 2, 2**precision)
    )
    ties = random.choice([-1, 1, 1], rows) * (significands + 0.5) * np.exp2(exponents - precision + 1.0)
    values[: -2 * count, 3] = nudged(ties)[: -2 * count]
    landmarks = [0.5, 1.5, 2.5, 127.5, 255.5, 448, 464, 57344, 61440, 65504, 65520, 2**31, 2**32, 2**63, 2**64, 2**-25]
    landmarks += [2**-126 * (1 - 2**-24), 2**-126 * (1 - 2**-25), 2**-126 * (1 - 2**-26), 1 / tiny, (1 + eps) / tiny]
    values[16 : 16 + 2 * len(landmarks), 3] = np.outer(np.array(landmarks, float), [1, -1]).ravel().astype(dtype)

    edges = [0, -0.0, 1, -1, 1 + eps, 0.5, tiny, -tiny * (1 - eps), tiny * eps, huge, -huge, np.inf, -np.inf, np.nan]
    bits = np.array(edges).astype(dtype).view(unsigned).tolist()
    values = _with_edges(values.view(unsigned), bits, random)
    values[rows - count + np.arange(8), np.arange(8) % 4] = bits[-2] + 1  # a negative, signalling NaN
    return values.astype(np.uint64)
