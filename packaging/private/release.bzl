"""A release: a zip of verified objects and their manifest."""

load("//hardware:private/platforms.bzl", "arch_row", "arch_transition")
load("//toolchain:private/hsaco.bzl", "HsacoInfo", "objects_of")
load("//tools:worker.bzl", "run_tool")

def _checked_objects(ctx):
    by_path = {}
    for each in objects_of(ctx.attr.kernels).to_list():
        if each.arch != ctx.attr.arch:
            fail("{} is for {}, and this release is for {}".format(each.label, each.arch, ctx.attr.arch))
        if not each.entry:
            fail("{} has no verifier, so it cannot be released".format(each.label))
        if by_path.setdefault(each.path, each) != each:
            fail("{} and {} would both be {} in the zip".format(by_path[each.path].label, each.label, each.path))
    if not by_path:
        fail("none of the kernels has an object for " + ctx.attr.arch)
    return by_path.values()

def _release_impl(ctx):
    objects = _checked_objects(ctx)
    entries = [each.entry for each in objects]
    manifest = ctx.actions.declare_file(ctx.label.name + "/manifest.json")

    # The manifest is made of what the verifications wrote, so no zip can be built without them.
    run_tool(
        ctx,
        ctx.attr._write_manifest,
        ["--arch=" + ctx.attr.arch, "--output=" + manifest.path] + [entry.path for entry in entries],
        inputs = entries,
        outputs = [manifest],
        mnemonic = "ReleaseManifest",
        progress_message = "Writing the manifest of %{label}",
    )
    files = {"manifest.json": manifest} | {each.path: each.file for each in objects}
    run_tool(
        ctx,
        ctx.attr._write_zip,
        [ctx.outputs.out.path] + [word for name, file in files.items() for word in (name, file.path)],
        worker = False,
        inputs = files.values(),
        outputs = [ctx.outputs.out],
        mnemonic = "ReleaseZip",
        progress_message = "Zipping %{label}",
    )

_release = rule(
    _release_impl,
    attrs = {
        "arch": attr.string(mandatory = True),
        "kernels": attr.label_list(cfg = arch_transition, providers = [HsacoInfo]),
        "out": attr.output(mandatory = True),
        "_write_manifest": attr.label(cfg = "exec", default = "//tools/actions:write_manifest", executable = True),
        "_write_zip": attr.label(cfg = "exec", default = "//tools:write_zip", executable = True),
    },
)

def release(name, arch, kernels, tags = [], out = None, **kwargs):
    """Builds `<name>.zip`. An object that fails its verification fails the build.

    Args:
      name: by convention `release_<arch>`.
      arch: the architecture.
      kernels: `python_kernel` and `ptx_kernels` targets, each of which gives what it has for `arch`; or `hsaco` targets.
      tags: as for any target.
      out: another name for the zip.
      **kwargs: the attributes that every rule has, such as `visibility`.
    """
    arch_row(arch)  # refuses an unknown name
    _release(name = name, arch = arch, kernels = kernels, out = out or name + ".zip", tags = tags, **kwargs)
