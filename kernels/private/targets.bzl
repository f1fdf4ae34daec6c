"""An hsaco target for each kernel of the catalogues, on each architecture."""

load("//hardware:private/platforms.bzl", "ALL_ARCHS", "DEFAULT_ARCHS", "SAMPLED_ARCHS", "arch_row", "has_all")
load("//kernels:catalogue.bzl", "ATOMS", "FINE_KERNELS", "FINE_MATRICES", "FP8_FLAVOURS", "KERNELS", "SAMPLE_KERNELS")
load("//kernels:texture/catalogue.bzl", "TEXTURE_CONTRACT", "TEXTURE_KERNELS")
load("//toolchain:private/hsaco.bzl", "by_architecture", "hsaco", "hsaco_group")

def _fine(arch):
    return [kernel.format(atom = arch_row(arch)["atom"]) for kernel in FINE_KERNELS if arch_row(arch)["matrix"] in FINE_MATRICES]

def _catalogue(arch):
    """The attributes of each kernel's hsaco target."""
    kernels = {
        kernel.format(atom = atom, fp8 = fp8): [atom] if "{atom}" in kernel else []
        for kernel in KERNELS + _fine(arch)
        for atom in ATOMS + [arch_row(arch)["atom"]]
        for fp8 in FP8_FLAVOURS
    }
    rows = {kernel: dict(kind = "catalogue", requires = requires, no_scratch = True) for kernel, requires in kernels.items()}
    return rows | {
        kernel: dict(TEXTURE_CONTRACT, kind = "texture", requires = ["images"], mode = mode)
        for kernel, mode in TEXTURE_KERNELS.items()
    }

def _targets(kernels, arch):
    fp8 = "e4m3fnuz" if has_all(arch, ["fp8_fnuz"]) else "e4m3"
    return ["{}_{}".format(kernel.format(atom = arch_row(arch)["atom"], fp8 = fp8), arch) for kernel in kernels]

def _kernel(name, kernel, kind, **kwargs):
    hsaco(
        name = name,
        generator = "//tools/actions:compile_" + kind,
        verifier = "//tools/actions:verify_" + kind,
        supports_workers = True,
        arguments = ["--kernel=" + kernel],
        **kwargs
    )

def declare_kernels(name, visibility):
    """Declares `<kernel>_<arch>`, and three groups: what releases hold, `samples`, and `built`, which `//...` builds.

    Args:
      name: of the first group.
      visibility: of all these.
    """
    released = {
        arch: _targets(KERNELS + _fine(arch) + (TEXTURE_KERNELS.keys() if has_all(arch, ["images"]) else []), arch)
        for arch in ALL_ARCHS
    }
    samples = {arch: _targets(SAMPLE_KERNELS, arch) for arch in ALL_ARCHS}
    built = {arch: samples[arch] for arch in SAMPLED_ARCHS} | {arch: released[arch] for arch in DEFAULT_ARCHS}
    for arch in ALL_ARCHS:
        for kernel, attributes in _catalogue(arch).items():
            target = "{}_{}".format(kernel, arch)

            # `//...` meets an incompatible target and skips it, which costs nothing.
            in_wildcards = target in built.get(arch, []) or (arch in DEFAULT_ARCHS and not has_all(arch, attributes["requires"]))
            _kernel(target, kernel, arch = arch, tags = [] if in_wildcards else ["manual"], visibility = visibility, **attributes)
    for group, members in {name: released, "built": built, "samples": samples}.items():
        hsaco_group(name = group, members = by_architecture(members), tags = ["manual"], visibility = visibility)
