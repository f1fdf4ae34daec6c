"""The architecture of each card, by the name that it is sold under.

From ROCm's "GPU hardware specifications", the processor table of LLVM's AMDGPU guide, and the PCI ID database.
"""

import re

# No 5600M: the RX is a gfx1010, and the Pro a gfx1011. Nor Vega 8 and its like, which name gfx902s too.
_PRODUCTS = {
    "gfx900": "RX Vega 56, RX Vega 64, Vega Frontier Edition, MI25, WX 8200, WX 9100, V340",
    "gfx90c": "Ryzen 4000, Ryzen 5000",
    "gfx906": "MI50, MI60, Radeon VII",
    "gfx908": "MI100",
    "gfx90a": "MI210, MI250, MI250X, MI250X/MI250",
    "gfx942": "MI300A, MI300X, MI308X, MI325X",
    "gfx950": "MI350X, MI355X",
    "gfx1010": "RX 5600, RX 5600 XT, RX 5700, RX 5700 XT, RX 5700M, W5700",
    "gfx1011": "V520",
    "gfx1012": "RX 5300, RX 5300M, RX 5500, RX 5500 XT, RX 5500M, W5500",
    "gfx1030": "RX 6800, RX 6800 XT, RX 6900 XT, RX 6950 XT, W6800, V620",
    "gfx1031": "RX 6700, RX 6700 XT, RX 6750 GRE, RX 6750 XT, RX 6700M, RX 6800M, RX 6850M XT",
    "gfx1032": "RX 6600, RX 6600 XT, RX 6650 XT, RX 6600M, RX 6700S, RX 6800S, W6600",
    "gfx1033": "Steam Deck",
    "gfx1034": "RX 6400, RX 6500 XT",
    "gfx1035": "660M, 680M",
    "gfx1036": "Ryzen 7000",
    "gfx1100": "RX 7900 GRE, RX 7900 XT, RX 7900 XTX, RX 7900M, W7800, W7900",
    "gfx1101": "RX 7700, RX 7700 XT, RX 7800 XT, W7700, V710",
    "gfx1102": "RX 7600, RX 7600 XT, RX 7650 GRE, RX 7600M, RX 7600M XT, RX 7600S, RX 7700S, W7500, W7600",
    "gfx1103": "740M, 760M, 780M",
    "gfx1150": "880M, 890M",
    "gfx1151": "8050S, 8060S",
    "gfx1152": "840M, 860M",
    "gfx1153": "820M",
    "gfx1200": "RX 9060, RX 9060 XT",
    "gfx1201": "RX 9070, RX 9070 GRE, RX 9070 XT, R9700",
    "gfx1250": "MI450",
}

# What drivers and shops put around a model's number.
_WORDS = r"amd|radeon|instinct|ai|pro|graphics|series|vf|oam|dual slot|\d{1,3} ?gb"
_BRANDING = re.compile(rf"\((?:tm|r)\)|[™®]|\b(?:{_WORDS})\b|\brx|[\s_-]")


def model_of(name: str) -> str:
    """`AMD Radeon(TM) RX 6600 XT` and `rx6600xt` both become `6600xt`."""
    return _BRANDING.sub("", name.lower().replace("_", " "))


_ARCHS = {model_of(product): arch for arch, products in _PRODUCTS.items() for product in products.split(", ")}


def arch_of_product(name: str) -> str | None:
    """Only the whole model counts: an RX 6800 and an RX 6800M are different chips."""
    return _ARCHS.get(model_of(name))
