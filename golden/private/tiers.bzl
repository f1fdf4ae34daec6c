"""A test for each golden tier on each architecture."""

load("@golden_tensors//:tensors.bzl", "TENSORS")
load("//hardware:private/platforms.bzl", "ALL_ARCHS", "DEFAULT_ARCHS", "SAMPLED_ARCHS")
load("//tools:pytest.bzl", "gpu_test", "pytest_test")

_CHECK = "tests/golden/tier_check.py"

def _bundles_impl(ctx):
    places = {"{}/{}".format(ctx.label.package, path): tensor.files.to_list()[0] for tensor, path in ctx.attr.tensors.items()}
    return [DefaultInfo(
        files = depset(ctx.files.srcs),
        runfiles = ctx.runfiles(ctx.files.srcs, symlinks = places),
    )]

# Puts each fetched tensor beside its graph, in the runfiles.
_bundles = rule(
    _bundles_impl,
    attrs = {"srcs": attr.label_list(allow_files = True), "tensors": attr.label_keyed_string_dict(allow_files = True)},
)

def golden_tests(name, manual = False):
    """Declares `<name>_cpu`, `<name>_<arch>` in the emulator, `<name>_<arch>_gpu`, and the suite `<name>`.

    The suite has the CPU executor and one architecture of each family.

    Args:
      name: the tier, which is a folder of this package.
      manual: keeps its targets out of `//...`, for a tier whose tensors are not in the repository.
    """
    tags = ["manual"] if manual else []
    _bundles(
        name = name + "_bundles",
        srcs = native.glob([name + "/**/*.json", name + "/**/*.dvc"]),
        tensors = {label: path for path, label in TENSORS.items() if path.startswith(name + "/")},
        tags = tags,
        visibility = ["//tests:__pkg__"],
    )

    def attributes(device, objects = []):
        return {
            "data": [name + "_bundles"] + objects,
            "env": {"GFXFORGE_GOLDEN_TIER": "{}/{}".format(native.package_name(), name), "GFXFORGE_PROBE_DEVICE": device},
            "src": _CHECK,
        }

    families = DEFAULT_ARCHS + SAMPLED_ARCHS
    pytest_test(name = name + "_cpu", tags = tags, **attributes("cpu"))
    for arch in ALL_ARCHS:
        objects = ["//tests:objects_" + arch]
        target = "{}_{}".format(name, arch)
        pytest_test(name = target, tags = tags if arch in families else ["manual"], **attributes("emulator:" + arch, objects))
        gpu_test(name = target + "_gpu", pool = arch, tags = tags, **attributes("hip:0", objects))
    native.test_suite(name = name, tests = ["{}_{}".format(name, each) for each in ["cpu"] + families], tags = tags)
