"""The arrays and launches of the CUDA programs in data/programs/, and of the texture family."""

from itertools import product

import numpy as np

from gfxforge.kernels.texture import TEXTURE_NAMES


def _buffers(*names):
    return [{"buffer": name} for name in names]


def _rows(entry, *args, **more):
    return {"entry": entry, "grid": 2, "block": 128, "args": list(args), **more}


def math():
    random = np.random.default_rng(1)
    x = random.uniform(-1, 1, 256) * np.exp2(random.integers(-8, 8, 256))
    x[:16] = [
        0,
        -0.0,
        np.inf,
        -np.inf,
        np.nan,
        1e-40,
        0.49999997,
        0.5,
        -2.5,
        8388607.5,
        88.7,
        -103,
        1,
        3e38,
        1e9,
        -1e20,
    ]
    x[128:] = np.abs(x[128:])
    y = np.where(np.arange(256) % 3, random.uniform(-9, 9, 256), random.integers(-9, 9, 256))
    pairs = np.stack([x, y], axis=1)
    arrays = {"singles": pairs.astype(np.float32), "doubles": pairs, "four_doubles": np.zeros((256, 4))}
    arrays |= {"four": np.zeros((256, 4), np.float32), "five": np.zeros((256, 5), np.float32)}
    # expf ends in ex2.approx. powf and log refine an approximate reciprocal.
    named = [
        {"type": "f32", "name": name, "ulps": ulps}
        for name, ulps in {"expf": 2, "logf": 0, "powf": 2, "roundf": 0}.items()
    ]
    doubles = ["f64", "f64", "f64", {"type": "f64", "ulps": 1}]
    return arrays, [
        _rows("named_functions", *_buffers("singles", "four"), compare={"four": named}),
        _rows("more_functions", *_buffers("singles", "five")),
        _rows("double_functions", *_buffers("doubles", "four_doubles"), compare={"four_doubles": doubles}),
        _rows("small_types", *_buffers("singles", "five")),
    ]


def _words(results):
    return {"in": np.random.default_rng(2).integers(0, 2**32, 1024, np.uint32), "out": np.zeros(results, np.uint32)}


def memory():
    plain = "tables widths local_memory generic_memory shared_atomics global_atomics returning_atomics"
    table = [{"int16": value} for value in (3, -4, 500, 6, -70)]
    settings = {"block": [{"int8": 3}, {"float64": 0.3}, {"buffer": "in"}, *table, {"float32": -2.5}]}
    mixed = [{"int8": -5}, settings, {"uint16": 0xF0F0}, {"buffer": "out"}, {"float32": 1.7}]
    return _words(4096), [
        *(_rows(entry, *_buffers("in", "out")) for entry in plain.split()),
        _rows("shared_memory", *_buffers("in", "out"), shared_bytes=1024),
        {"entry": "parameters", "grid": [1, 2, 3], "block": [4, 8, 3], "args": mixed},
    ]


def control():
    entries = ("calls", "recursion", "indirect_calls", "branches")
    return _words(1024), [_rows(entry, *_buffers("in", "out")) for entry in entries]


def libraries():
    entries = ("block_sort", "groups", "scoped_atomics", "intrinsics")
    return _words(1024), [_rows(entry, *_buffers("in", "out")) for entry in entries]


def matrices():
    random = np.random.default_rng(5)
    arrays = _words(4096) | {"d": np.zeros((256, 4), np.float32)}
    arrays |= {name: random.normal(size=(rows, 64)).astype(np.float16) for name, rows in {"a": 64, "b": 16}.items()}
    launches = [_rows(entry, *_buffers("in", "out"), grid=1) for entry in ("load_matrices", "store_matrices")]
    launches.append(_rows("cache_policies", *_buffers("in", "out")))
    return arrays, [*launches, _rows("gemm", *_buffers("a", "b", "d"), {"int32": 4})]


def vectors():
    random = np.random.default_rng(6)
    # Zeros, subnormals, infinities and NaNs, whether they are read as f16, as bf16 or as halves of an f32.
    edges = random.choice([0, 0, 0x8000, 0x8000, 1, 0x8001, 0x7C00, 0xFC00, 0x7F80, 0xFF80, 0x7FC1], (128, 32))
    rows = np.where(random.random(edges.shape) < 0.6, edges, random.integers(0, 2**16, edges.shape))
    rules = ["f16"] * 6 + ["bf16"] * 2 + ["f32"] * 4 + ["bits"] * 4
    return _words(1024) | {"rows": rows.astype(np.uint16).view(np.uint32)}, [
        _rows("vector_calls", *_buffers("in", "out"), grid=1),
        _rows("vector_atomics", *_buffers("rows"), grid=1, compare={"rows": rules}),
    ]


def images():
    random = np.random.default_rng(3)
    height, width = 9, 13

    def texels(dtype, channels):
        if np.dtype(dtype).kind == "f":
            return random.random((height, width, channels)).astype(dtype)
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (height, width, channels), dtype, True)

    formats = (
        "float32 1, float32 2, float32 4, float16 1, float16 4, uint8 1, uint8 2, uint8 4, int8 4, uint16 2, int16 4"
    )
    arrays = {name: texels(name.split()[0], int(name[-1])) for name in [*formats.split(", "), "uint32 1"]}
    arrays["int8 4"][0, :2] = -128
    # A quarter of the coordinates lie on a texel's edge or centre, and a quarter just short of one.
    at = random.uniform(-4, 17, (256, 2))
    at[:128] = np.round(at[:128] * 2) / 2
    at[64:128] -= np.exp2(random.integers(-12, -6, (64, 2)))
    arrays["texel_coordinates"] = at.astype(np.float32)
    arrays["unit_coordinates"] = random.uniform(-1.5, 2.5, (256, 2)).astype(np.float32)
    arrays |= {"floats": np.zeros((256, 24), np.float32), "words": np.zeros((256, 12), np.uint32)}

    def reading(entry, name, out="floats", **sampler):
        coordinates = "unit_coordinates" if sampler.get("normalized_coords") else "texel_coordinates"
        # Texels differ by up to 1, or 2 if they are signed, and each of the two weights has eight bits.
        bound = 2**-6 if name.startswith("int") else 2**-7
        compare = {out: {"type": "f32", "absolute": bound}} if sampler.get("filter") == "linear" else {}
        return _rows(entry, {"texture": name, **sampler}, *_buffers(coordinates, out), compare=compare)

    launches = []
    for name, filtering in product(formats.split(", "), ("point", "linear")):
        launches.append(reading("sample", name, filter=filtering, normalized_read="int" in name))
    for address, filtering in product(("wrap", "clamp", "mirror", "border"), ("point", "linear")):
        launches.append(reading("sample", "float32 4", filter=filtering, address=address, normalized_coords=True))
    for address in ("wrap", "mirror"):
        launches.append(reading("gather", "float32 2", address=address, normalized_coords=True))
    launches += [reading("sample_integers", name, "words") for name in ("uint8 1", "int8 4", "uint16 2", "uint32 1")]
    launches += [reading("sample", name, address="border") for name in ("float32 1", "float16 4")]
    launches += [reading("gather", "float16 4", address=address) for address in ("clamp", "border")]
    launches.append(reading("gather", "uint8 2", normalized_read=True))
    launches += [reading("sample_forms", "float16 4", address=address) for address in ("clamp", "border")]
    either = [{"texture": "float32 1"}, {"texture": "float16 1", "address": "border"}]
    launches.append(_rows("sample_either", *either, *_buffers("texel_coordinates", "floats")))

    copies = {
        "char": ["uint8 1"],
        "uchar2": ["uint8 2"],
        "uchar4": ["uint8 4", "float32 1"],
        "short": ["float16 1"],
        "ushort4": ["float16 4", "int16 4"],
        "float": ["float32 1", "int8 4"],
        "float2": ["float32 2", "float16 4"],
        "float4": ["float32 4"],
        "ulonglong1": ["float32 2"],
    }
    for element, names in copies.items():
        for name in names:
            arrays[f"{name} copy"] = np.zeros_like(arrays[name])
            surfaces = [{"surface": name}, {"surface": f"{name} copy"}]
            launches.append(_rows(f"copy_{element}", *surfaces, {"buffer": "words"}))
    return arrays, launches


def texture_family():
    random = np.random.default_rng(4)
    render, display = (14, 20), (21, 30)

    def scene(shape, channels):
        """Smooth across the screen, with some noise."""
        y, x = np.meshgrid(*(np.linspace(0, 1, extent) for extent in shape), indexing="ij")
        waves = [0.5 + 0.35 * np.sin(5 * x + 3 * y * channel + channel) for channel in range(1, channels + 1)]
        return np.stack(waves, axis=-1) + random.uniform(-0.1, 0.1, (*shape, channels))

    hdr = np.exp2(14 * scene(render, 4) - 7).astype(np.float16)
    hdr[3, 2:7, :3] = [[np.inf], [np.nan], [-1], [65504], [1e-7]]
    ldr = (255 * scene(render, 4)).astype(np.uint8)
    ldr[3, 2:5] = [[0], [1], [255]]
    arrays = {
        "hdr": hdr,
        "ldr": ldr,
        "depth": scene(render, 1).astype(np.float32),
        "previous_depth": scene(render, 2)[..., 1:].astype(np.float32),
        "render_motion": (6 * scene(render, 2) - 3).astype(np.float16),
        "display_motion": (6 * scene(display, 2) - 3).astype(np.float16),
        "screen_motion": (0.2 * scene(render, 2) - 0.1).astype(np.float16),
        "mapped": (0.8 * scene(render, 4)).astype(np.float16),
        "history": (0.8 * scene(display, 4)).astype(np.float16),
        "exposure": np.float32([1.3]),
        "mapped_color": np.zeros((*render, 4), np.float16),
        "luma": np.zeros(render, np.uint8),
        "dilated_depth": np.zeros(render, np.float32),
        "dilated_motion": np.zeros((*render, 2), np.float16),
        "next_history": np.zeros((*display, 4), np.float16),
        "output": np.zeros((*display, 4), np.float16),
    }
    sizes = [{"int32": extent} for extent in (*render[::-1], *display[::-1])]
    scale = [{"float32": 1 / extent} for extent in display[::-1]]
    launches = []
    for name in TEXTURE_NAMES:
        _, stage, colour, _, motion = name.split("_")
        if stage == "input":
            textures = [{"texture": colour, "normalized_read": colour == "ldr"}, {"texture": "depth"}]
            textures.append({"texture": f"{motion}_motion"})
            surfaces, jitter, compare = ("mapped_color", "luma", "dilated_depth", "dilated_motion"), [], {}
        else:
            moved = "display_motion" if motion == "display" else "screen_motion"
            textures = [{"texture": array} for array in ("mapped", "depth", "previous_depth", moved)]
            textures.append({"texture": "history", "filter": "linear", "normalized_coords": True})
            surfaces, jitter = ("next_history", "output"), [{"float32": 0.3}, {"float32": -0.2}]
            # The history is a filtered sample, and undoing the tone map magnifies its error.
            compare = {"next_history": {"type": "f16", "absolute": 2**-9}, "output": {"type": "f16", "ulps": 16}}
        block = [
            *textures,
            {"buffer": "exposure"},
            *({"surface": array} for array in surfaces),
            *sizes,
            *scale,
            *jitter,
        ]
        grid = [-(-extent // 8) for extent in (render if stage == "input" else display)[::-1]]
        launches.append({"entry": name, "grid": grid, "block": [8, 8], "args": [{"block": block}], "compare": compare})
    return arrays, launches


PROGRAMS = {program.__name__: program for program in (math, memory, control, libraries, matrices, vectors, images)}
