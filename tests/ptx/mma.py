"""Makes a kernel for each form of `mma` that a file in data/mma/ lists, and the matrices that are hardest on it."""

import re
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np

FOLDER = Path(__file__).parent / "data" / "mma"
GROUPS = sorted(path.stem for path in FOLDER.glob("*.txt"))
BLOCK = 64

_FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32, "f32": np.float32, "f64": np.float64}
_FLOATS |= {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}


@dataclass(frozen=True)
class Matrix:
    """B is held transposed, so that the rows of A and of B both run along k."""

    type: str
    rows: int
    columns: int
    accumulator: bool = False

    @property
    def width(self):
        return 8 if self.type in ("e4m3", "e5m2") else int(re.search(r"\d+", self.type)[0])

    @property
    def register_bits(self):
        return max(self.width, 32)

    @property
    def registers(self):
        return self.rows * self.columns * self.width // (32 * self.register_bits)

    def fragments(self, values):
        """Each lane's bytes, as the manual's figures lay them out."""
        run = 2 if self.accumulator else self.register_bits // self.width
        lanes = values.reshape(self.rows // 8, 8, -1, 4, run).transpose(1, 3, 2, 0, 4).reshape(32, -1)
        octets = np.ascontiguousarray(lanes).view(np.uint8).reshape(*lanes.shape, -1)
        bits = np.unpackbits(octets, axis=-1, count=self.width, bitorder="little")
        return np.packbits(bits.reshape(32, -1), axis=-1, bitorder="little")


def forms(group):
    return (FOLDER / f"{group}.txt").read_text().split()


def _matrices(form):
    m, n, k = map(int, re.findall(r"\d+", form)[:3])
    _, a, b, c = [word for word in form.split(".")[1:] if re.search(r"\d", word)]
    return Matrix(a, m, k), Matrix(b, n, k), Matrix(c, m, n, accumulator=True)


def _entry(form):
    return form.replace(".row.col", "").replace(".", "_")


def ptx(forms):
    lines = [".version 8.7\n.target sm_90\n.address_size 64"]
    for form in forms:
        lines.append(f".visible .entry {_entry(form)}(.param .u64 a, .param .u64 b, .param .u64 c)\n{{")
        lines.append(".reg .b32 %t<3>; .reg .b64 %at;")
        lines.append(f"mov.u32 %t0, %ctaid.x; mov.u32 %t1, %tid.x; mad.lo.u32 %t2, %t0, {BLOCK}, %t1;")
        vectors = []
        for name, matrix in zip("abc", _matrices(form), strict=True):
            bits, count = matrix.register_bits, matrix.registers
            lines.append(f".reg .b{bits} %{name}<{count}>;")
            lines.append(f"ld.param.u64 %at, [{name}]; mad.wide.u32 %at, %t2, {count * bits // 8}, %at;")
            lines += [f"ld.global.b{bits} %{name}{i}, [%at+{i * bits // 8}];" for i in range(count)]
            vectors.append("{" + ", ".join(f"%{name}{i}" for i in range(count)) + "}")
        lines.append(f"mma.sync.aligned.{form} {vectors[2]}, {', '.join(vectors)};")
        lines += [f"st.global.b{bits} [%at+{i * bits // 8}], %c{i};" for i in range(count)]
        lines.append("ret;\n}\n")
    return "\n".join(lines)


def launch(forms, rounds=1):
    """The arrays and the launches. In a round, each warp takes another of the cases."""
    arrays, launches = {}, []
    for form in forms:
        random, matrices = np.random.default_rng(list(form.encode())), _matrices(form)
        is_float = matrices[2].type in _FLOATS
        make, cases = (_floats, _FLOAT_CASES) if is_float else (_integers, ("random", "limits"))
        with np.errstate(all="ignore"):
            warps = [make(case, *matrices, random) for case in cases * rounds]
        names = [f"{_entry(form)} {name}" for name in "abc"]
        for name, matrix, values in zip(names, matrices, zip(*warps, strict=True), strict=True):
            # Only an f64 is compared as a number, so every other NaN must have NVIDIA's payload too.
            dtype = np.float64 if matrix.type == "f64" else np.uint32
            arrays[name] = np.concatenate([matrix.fragments(each) for each in values]).view(dtype)
        args = [{"buffer": name} for name in names]
        launches.append({"entry": _entry(form), "grid": 32 * len(warps) // BLOCK, "block": BLOCK, "args": args})
    return arrays, launches


def _integers(case, a, b, c, random):
    """Near a limit, a sum may cross it and come back, which shows when `.satfinite` clamps."""
    x, y = (random.integers(0, 2**each.width, (each.rows, each.columns), np.uint8) for each in (a, b))
    z = random.integers(0, 2**32, (c.rows, c.columns))
    if case == "limits":
        z = 2**31 + random.integers(-(4**a.width), 4**a.width, z.shape)
        x[:2], y[:2] = [[2**a.width - 1], [2**a.width // 2]], [[2**b.width - 1], [2**b.width // 2]]
    return x, y, z.astype(np.uint32)


_FLOAT_CASES = ("near", "wide", "cancel", "pairs", "subnormal", "underflow", "overflow", "special", "zero", "carry")
_FLOAT_CASES += ("ties", "tiny ties", "huge ties", "bits")


def _floats(case, a, b, c, random):
    dtypes = [np.dtype(_FLOATS[each.type]) for each in (a, b, c)]
    infos = of_a, of_b, of_c = [ml_dtypes.finfo(dtype) for dtype in dtypes]
    shapes = [(each.rows, each.columns) for each in (a, b, c)]

    def spread(which, low, high):
        return random.choice([-1, 1], shapes[which]) * np.exp2(random.uniform(low, high, shapes[which]))

    def powers(which, low, high):
        return random.choice([-1, 1], shapes[which]) * np.exp2(random.integers(low, high, shapes[which]))

    def some(which, share):
        return random.random(shapes[which]) < share

    def by_row(which, low, high):
        return np.exp2(random.integers(low, high, (shapes[which][0], 1)))

    def stored(which, values):
        largest = float(infos[which].max)
        return np.clip(values, -largest, largest).astype(dtypes[which])

    x, y, z = (spread(which, -2, 2) for which in range(3))
    if case == "wide":
        x, y, z = spread(0, -14, 7), spread(1, -14, 7), spread(2, -20, 15)
    elif case == "cancel":
        z = -stored(0, x).astype(float) @ stored(1, y).astype(float).T
    elif case == "pairs":  # two large products cancel, and leave what the alignment kept of the others
        x, z = x * by_row(0, -14, 0), spread(2, -24, 0)
        first, second = random.choice(a.columns, 2, replace=False)
        x[:, first], y[:, first] = 32 * spread(0, 0, 2)[:, 0], 32 * y[:, first]
        x[:, second], y[:, second] = -x[:, first], y[:, first]
    elif case == "subnormal":  # a subnormal or zero factor beside a large one
        x = spread(0, -of_a.nmant, 1) * by_row(0, -of_a.nmant, 1) * float(of_a.smallest_normal) * some(0, 0.7)
        y = spread(1, -24, 0) * float(of_b.max)
        z = spread(2, -30, 0) * some(2, 0.5)
    elif case == "underflow":
        half = max(of_c.minexp // 2, of_a.minexp)
        x, y = x * by_row(0, -of_c.nmant, 1) * 2.0**half, y * by_row(1, -6, 2) * 2.0**half
        z = spread(2, -of_c.nmant, 1) * float(of_c.smallest_normal) * some(2, 0.4)
    elif case == "overflow":
        half = min(of_c.maxexp // 2, of_a.maxexp)
        x, y = x * by_row(0, -12, 2) * 2.0**half, y * by_row(1, -4, 0) * 2.0**half
        z = spread(2, -1, 0.5) * float(of_c.max)
    elif case == "zero":
        x, y, z = x * some(0, 0.1), y * some(1, 0.3), z * some(2, 0.2)
        x[:4], y[:4] = -np.abs(x[:4]) * float(of_a.smallest_normal), np.abs(y[:4]) * float(of_b.smallest_normal)
    elif case == "carry":  # the largest significands, all of one sign
        x, y, z = (2 - float(info.eps) * random.integers(1, 3, shapes[i]) for i, info in enumerate(infos))
        x, z = x * random.choice([-1, 1], (a.rows, 1)), z * random.choice([-1, 1, 2], z.shape)
    elif case == "ties":  # powers of two, at and far below the accumulator's last place
        x, y = powers(0, -14, 1) * some(0, 3 / a.columns), powers(1, -14, 1)
        x[:, 0], y[:, 0] = 1, random.choice([0, float(of_c.eps) / 2], b.rows)
        z = spread(2, 0, 1)
    elif case in ("tiny ties", "huge ties"):  # the same at the ends of its range, with one product to break the tie
        tiny = case == "tiny ties"
        last_place = (of_c.minexp if tiny else of_c.maxexp - 1) - of_c.nmant
        high = -9 if tiny and c.type == "f16" else 0  # an f16 leaves the adder far more bits below its last place
        x, y = powers(0, -12, high) * (np.arange(a.columns) < 2), powers(1, -12, high)
        x[:, 0], y[:, 0] = random.choice([-1, 1, 3], a.rows), random.choice([0.5, 0.5, 1], b.rows)
        half = np.clip(last_place // 2, of_a.minexp, of_a.maxexp - 3)
        x, y = x * 2.0**half, y * 2.0 ** (half + last_place % 2)
        z = np.sign(z) * (2.0**last_place * some(2, 0.3) if tiny else float(of_c.max))
    values = [stored(which, each) for which, each in enumerate((x, y, z))]
    for which, (each, dtype) in enumerate(zip(values, dtypes, strict=True)):
        bits = each.view(f"u{dtype.itemsize}")
        if case == "bits":
            bits[:] = random.integers(0, 256**dtype.itemsize, bits.shape, bits.dtype)
        elif case == "special":
            edges = np.array([np.inf, -np.inf, np.inf, -np.inf, np.nan, 0, 0]).astype(dtype).view(bits.dtype)
            edges[0] += 1  # a signalling NaN, whose payload a tf32 drops
            bits[:] = np.where(
                some(which, 0.2 if which == 2 else 0.7 / a.columns), random.choice(edges, bits.shape), bits
            )
    return values
