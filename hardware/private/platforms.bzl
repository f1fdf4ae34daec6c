"""Constraints and platforms, derived from the architecture table."""

load("//hardware:architectures.bzl", "ARCHITECTURES", "CAPABILITIES", "FAMILIES")

ALL_ARCHS = ARCHITECTURES.keys()

# `//...` builds the releases of these, and samples each other family.
DEFAULT_ARCHS = ["gfx942", "gfx950", "gfx1032", "gfx1100", "gfx1201", "gfx1250"]
SAMPLED_ARCHS = [
    family["sample"]
    for name, family in FAMILIES.items()
    if name not in [ARCHITECTURES[arch]["family"] for arch in DEFAULT_ARCHS]
]

def arch_row(arch):
    """The architecture's fields, its family's included."""
    if arch not in ARCHITECTURES:
        fail("unknown architecture {}; the known ones are {}".format(repr(arch), ", ".join(ALL_ARCHS)))
    return FAMILIES[ARCHITECTURES[arch]["family"]] | ARCHITECTURES[arch]

def has_all(arch, capabilities):
    own = [capability_constraint(capability) for capability in arch_row(arch)["capabilities"]]
    return all([capability_constraint(capability) in own for capability in capabilities])

def arch_constraint(arch):
    return Label("//hardware:" + arch)

def capability_constraint(capability):
    if capability not in CAPABILITIES:
        fail("unknown capability {}; the known ones are {}".format(repr(capability), ", ".join(CAPABILITIES.keys())))
    return Label("//hardware:has_" + capability)

def _arch_transition_impl(_settings, attr):
    return {"//command_line_option:platforms": str(Label("//hardware:{}_platform".format(attr.arch)))}

# Moves a target to the platform of its `arch` attribute.
arch_transition = transition(
    implementation = _arch_transition_impl,
    inputs = [],
    outputs = ["//command_line_option:platforms"],
)

def declare_platforms(name):
    """Declares `<arch>` and `has_<capability>` constraints, and an `<arch>_platform` for each architecture.

    Args:
      name: of the constraint setting whose values are the architectures.
    """
    native.constraint_setting(name = name)
    for capability in CAPABILITIES:
        native.constraint_setting(name = capability)
        native.constraint_value(name = "has_" + capability, constraint_setting = capability)
    for arch in ALL_ARCHS:
        native.constraint_value(name = arch, constraint_setting = name)
        native.platform(
            name = arch + "_platform",
            constraint_values = [arch] + [capability_constraint(each) for each in arch_row(arch)["capabilities"]],
            parents = ["@platforms//host"],
        )
