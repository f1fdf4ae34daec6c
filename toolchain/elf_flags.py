"""The target that a code object's ELF header names. The numbers are LLVM's EF_AMDGPU_*, for versions 4 to 6."""

# fmt: off
MACHINES = {
    0x2C: "gfx900", 0x2F: "gfx906", 0x30: "gfx908", 0x3F: "gfx90a", 0x32: "gfx90c", 0x4C: "gfx942", 0x4F: "gfx950",
    0x33: "gfx1010", 0x34: "gfx1011", 0x35: "gfx1012", 0x42: "gfx1013",
    0x36: "gfx1030", 0x37: "gfx1031", 0x38: "gfx1032", 0x39: "gfx1033", 0x3E: "gfx1034", 0x3D: "gfx1035",
    0x45: "gfx1036",
    0x41: "gfx1100", 0x46: "gfx1101", 0x47: "gfx1102", 0x44: "gfx1103",
    0x43: "gfx1150", 0x4A: "gfx1151", 0x55: "gfx1152", 0x58: "gfx1153",
    0x48: "gfx1200", 0x4E: "gfx1201", 0x49: "gfx1250", 0x5A: "gfx1251",
}
# fmt: on
_FLAGS_AT = 48  # e_flags, in the header
_FEATURE_SHIFTS = {"sramecc": 10, "xnack": 8}
_REQUIRED = {2: "-", 3: "+"}  # 0 means that the chip lacks the feature, and 1 that either setting will do


def target_of(flags: int) -> str:
    """The architecture with any features that the object requires: `gfx90a:xnack-`."""
    if (machine := flags & 0xFF) not in MACHINES:
        raise ValueError(f"its metadata names no target, and its header names the unknown chip {machine:#x}")
    settings = {feature: _REQUIRED.get(flags >> shift & 3) for feature, shift in _FEATURE_SHIFTS.items()}
    return MACHINES[machine] + "".join(f":{feature}{sign}" for feature, sign in settings.items() if sign)


def relabelled(hsaco: bytes, target: str) -> bytes:
    """The same code, under the name that a runtime has for a GPU: `gfx900:xnack-`. Its requirements stay."""
    name, *features = target.split(":")
    old = int.from_bytes(hsaco[_FLAGS_AT : _FLAGS_AT + 4], "little")
    flags = next(machine for machine, each in MACHINES.items() if each == name)
    for shift in (_FEATURE_SHIFTS[feature[:-1]] for feature in features):
        flags |= (old >> shift & 3 or 1) << shift
    return hsaco[:_FLAGS_AT] + flags.to_bytes(4, "little") + hsaco[_FLAGS_AT + 4 :]
