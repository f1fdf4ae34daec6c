"""Macros that make objects for many architectures from one source: a kernel in Python or HIP, or a file of PTX."""

load("//hardware:private/platforms.bzl", "ALL_ARCHS", "has_all")
load("//toolchain:private/hsaco.bzl", "by_architecture", "hsaco", "hsaco_group")
load(":python.bzl", "locked_python_test")
load(":worker.bzl", "run_tool")

_PRECISIONS = ["exact", "fast"]

def _action(name):
    return Label("//tools/actions:" + name)

def _object(name, kind, arch, arguments, inputs, srcs, tags, min_coverage, tested = True, **kwargs):
    """An hsaco, and `<name>_test`, which verifies it as a release would."""
    if type(min_coverage) not in ("int", "float") or min_coverage < 0 or min_coverage > 1:
        fail("the min_coverage of {} must be a number from 0 to 1, not {}".format(name, repr(min_coverage)))
    arguments = arguments + ["--min-coverage={}".format(min_coverage)]
    hsaco(
        name = name,
        arch = arch,
        generator = _action("compile_" + kind),
        verifier = _action("verify_" + kind),
        supports_workers = kind != "hip",  # a worker has no sandbox, so a header that `srcs` omits would be found
        arguments = arguments,
        inputs = inputs,
        srcs = srcs,
        tags = tags,
        **kwargs
    )
    if tested:
        files = inputs | {name: "--object"}
        locked_python_test(
            name = name + "_test",
            main = _action("verify_{}.py".format(kind)),
            deps = [_action("verifier")],
            data = files.keys() + srcs,
            # Bazel expands variables in these and splits them as a shell would.
            args = ["'{}'".format(argument.replace("$", "$$").replace("'", "'\\''")) for argument in arguments] +
                   ["{}=$(rootpath {})".format(flag, file) for file, flag in files.items()] +
                   ["--arch=" + arch],
            tags = tags + ["nogpu"],
        )

def _kernel(name, kind, archs, requires, tags, visibility, arguments, **kwargs):
    """One kernel's object for each architecture, and their group."""
    for arch in archs:
        _object(
            name = "{}_{}".format(name, arch),
            kind = kind,
            arch = arch,
            arguments = ["--kernel=" + name] + arguments,
            requires = requires,
            tags = tags,
            visibility = visibility,
            **kwargs
        )
    members = {arch: ["{}_{}".format(name, arch)] for arch in archs if has_all(arch, requires)}
    hsaco_group(name = name, members = by_architecture(members), tags = tags, visibility = visibility)

def _directions(contract):
    """The terms of a contract that a compiler must be told."""
    return ["--{}={}".format(key.replace("_", "-"), contract[key]) for key in ("mode", "wave_size") if contract.get(key)]

def python_kernel(name, src, archs = ALL_ARCHS, requires = [], srcs = [], tags = [], visibility = None, min_coverage = 0, **contract):
    """Declares the object `<name>_<arch>` and its `<name>_<arch>_test` for each architecture, and the group `<name>`.

    Args:
      name: the name in `src` of the kernel.
      src: a Python file that defines the kernel, and `check_<name>`, which compares it with a reference.
      archs: architectures.
      requires: capabilities. An architecture that lacks one gets an incompatible target, and no object in its release.
      srcs: files beside `src` that it imports or reads.
      tags: for every target.
      visibility: of the objects and the group.
      min_coverage: the share of an object's instructions that `check_<name>` must run, from 0 to 1.
      **contract: `wave_size`, `no_scratch`, `mode` and `forbidden`, as for `hsaco`.
    """
    _kernel(name, "python", archs, requires, tags, visibility, [], inputs = {src: "--source"}, srcs = srcs, min_coverage = min_coverage, **contract)

def hip_kernel(name, src, check, kernel = None, archs = ALL_ARCHS, requires = [], srcs = [], includes = [], defines = [], copts = [], tags = [], visibility = None, min_coverage = 0, **contract):
    """Declares the object `<name>_<arch>` and its `<name>_<arch>_test` for each architecture, and the group `<name>`.

    Args:
      name: the symbol of the one kernel in each object.
      src: a file of HIP.
      check: a Python file that defines `check_<name>`, which compares the kernel with a reference.
      kernel: the kernel in `src` as C++ names it, such as `ops::scale<float>`. By default `name`.
      archs: architectures.
      requires: capabilities, as for `python_kernel`.
      srcs: headers that `src` includes, and files that `check` imports or reads.
      includes: folders to search for headers, relative to this package.
      defines: macros, as `NAME` or `NAME=VALUE`.
      copts: compiler flags, of those that docs/hip.md lists.
      tags: for every target.
      visibility: of the objects and the group.
      min_coverage: the share of an object's instructions that `check_<name>` must run, from 0 to 1.
      **contract: as for `hsaco`. `wave_size` and `mode` also direct the compiler.
    """
    package = [part for part in (native.package_relative_label(name).workspace_root, native.package_name()) if part]
    arguments = ["--entry=" + (kernel or name)] + _directions(contract)
    arguments += ["--include=" + "/".join(package + [folder]) for folder in includes]
    arguments += ["--define=" + define for define in defines] + ["--flag=" + flag for flag in copts]
    inputs = {src: "--source", check: "--check"}
    _kernel(name, "hip", archs, requires, tags, visibility, arguments, inputs = inputs, srcs = srcs, min_coverage = min_coverage, **contract)

def _allowlist_impl(ctx):
    passed = ctx.actions.declare_file(ctx.label.name)
    run_tool(
        ctx,
        ctx.attr._check,
        ["--output=" + passed.path, "--source=" + ctx.file.src.path] +
        ["--entry=" + entry for entry in ctx.attr.entries] +
        ["--recording=" + file.path for file in ctx.files.recordings],
        inputs = [ctx.file.src] + ctx.files.recordings,
        outputs = [passed],
        mnemonic = "PtxAllowlist",
        progress_message = "Looking for the allowed entries in " + ctx.file.src.basename,
    )
    return [DefaultInfo(files = depset([passed]))]

# Every object of a file waits for this, so that a missing entry is named before any of them compiles.
_allowlist = rule(
    _allowlist_impl,
    attrs = {
        "entries": attr.string_list(allow_empty = False),
        "recordings": attr.label_list(allow_files = True),
        "src": attr.label(allow_single_file = True),
        "_check": attr.label(cfg = "exec", default = "//tools/actions:check_allowlist", executable = True),
    },
)

def ptx_kernels(name, src, entries, archs = ALL_ARCHS, precisions = ["exact"], recordings = [], requires = [], tags = [], visibility = None, min_coverage = 0, **contract):
    """Declares the object `<name>_<entry>_<precision>_<arch>` for each of those, and the group `<name>`.

    Args:
      name: also the folder of the objects in a release, which are `ptx/<precision>/<name>/<entry>.hsaco`.
      src: a file of PTX.
      entries: the allowlist. No other entry of the file is translated.
      archs: architectures.
      precisions: `exact`, `fast` or both.
      recordings: files from `gfxforge ptx-record`. An exact object must match those that ran its entry, and if there
        are any recordings it gets a `_test` too.
      requires: capabilities, as for `python_kernel`.
      tags: for every target.
      visibility: of the objects and the group.
      min_coverage: the share of an exact object's instructions that the recordings must run, from 0 to 1.
      **contract: as for `hsaco`. `wave_size` and `mode` also direct the translation.
    """
    if not entries:
        fail("{} allows no entry of {}".format(name, src))
    if not precisions or [precision for precision in precisions if precision not in _PRECISIONS]:
        fail("the precisions of {} must be among {}, not {}".format(name, _PRECISIONS, precisions))
    _allowlist(name = name + ".allowed", src = src, entries = entries, recordings = recordings, tags = ["manual"])
    members = {}
    for arch, entry, precision in [(a, e, p) for a in archs for e in entries for p in precisions]:
        plain = entry.replace("$", "_").replace("%", "_")
        target = "_".join([name, plain, precision, arch])
        _object(
            name = target,
            kind = "ptx",
            arch = arch,
            arguments = ["--entry=" + entry, "--precision=" + precision] + _directions(contract),
            inputs = {src: "--source"} | {recording: "--recording" for recording in recordings},
            srcs = [name + ".allowed"],
            min_coverage = min_coverage,
            path = "ptx/{}/{}/{}.hsaco".format(precision, name, plain),
            requires = requires,
            tested = bool(recordings) and precision == "exact",
            tags = tags,
            visibility = visibility,
            **contract
        )
        if has_all(arch, requires):
            members.setdefault(arch, []).append(target)
    hsaco_group(name = name, members = by_architecture(members), tags = tags, visibility = visibility)
