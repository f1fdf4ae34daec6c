"""A wheel of gfxforge that holds releases, and the disassemblies with which the emulator runs them."""

load("//tools:worker.bzl", "run_tool")

def _wheel_impl(ctx):
    listings = []
    for release in ctx.files.releases:
        listing = ctx.actions.declare_file("{}.listings/{}".format(ctx.label.name, release.basename))
        listings.append(listing)
        run_tool(
            ctx,
            ctx.attr._write_listings,
            [release.path, listing.path],
            worker = False,
            inputs = [release],
            outputs = [listing],
            mnemonic = "Listings",
            progress_message = "Disassembling " + release.basename,
        )
    wheel = ctx.actions.declare_file("{}/gfxforge-{}-py3-none-any.whl".format(ctx.label.name, ctx.attr.version))
    inputs = {"listings": listings, "releases": ctx.files.releases, "sources": ctx.files.srcs}
    run_tool(
        ctx,
        ctx.attr._write_wheel,
        [wheel.path] + [word for name, files in inputs.items() for word in ["--" + name] + [file.path for file in files]],
        worker = False,
        inputs = [file for files in inputs.values() for file in files],
        outputs = [wheel],
        mnemonic = "Wheel",
        progress_message = "Building %{label}",
    )
    return [DefaultInfo(files = depset([wheel]), runfiles = ctx.runfiles([wheel]))]

wheel = rule(
    _wheel_impl,
    doc = "Builds `<name>/gfxforge-<version>-py3-none-any.whl`.",
    attrs = {
        "releases": attr.label_list(allow_files = [".zip"], doc = "At most one for each architecture."),
        "srcs": attr.label_list(allow_files = True, doc = "pyproject.toml, and all that it names."),
        "version": attr.string(mandatory = True),
        "_write_listings": attr.label(cfg = "exec", default = "//tools/actions:write_listings", executable = True),
        "_write_wheel": attr.label(cfg = "exec", default = "//tools/actions:write_wheel", executable = True),
    },
)
