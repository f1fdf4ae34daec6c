"""The hsaco rule: one code object for one architecture, from any generator."""

load("//hardware:private/platforms.bzl", "ALL_ARCHS", "arch_constraint", "arch_row", "arch_transition", "capability_constraint")
load("//tools:worker.bzl", "run_tool")

HsacoInfo = provider(
    doc = "Code objects that have met their contracts.",
    fields = {
        "objects": """A depset of structs: the target's `label`, its `arch`, the linked `file`, its `path` in a release,
            and its manifest `entry`, a file that only a passed verification makes (None if there is no verifier).""",
    },
)

def _run(ctx, tool, output, arguments, inputs = [], **kwargs):
    named = ["{}={}".format(flag, file.path) for target, flag in ctx.attr.inputs.items() for file in target.files.to_list()]
    run_tool(
        ctx,
        tool,
        ["--arch=" + ctx.attr.arch, "--output=" + output.path] + arguments + ctx.attr.arguments + named,
        inputs = ctx.files.inputs + ctx.files.srcs + inputs,
        outputs = [output],
        worker = ctx.attr.supports_workers,
        **kwargs
    )

def _generate(ctx, kind, suffix):
    output = ctx.actions.declare_file(ctx.label.name + suffix)
    message = "Compiling %{label} to " + kind
    _run(ctx, ctx.attr.generator, output, ["--emit=" + kind], mnemonic = "HsacoCompile", progress_message = message)
    return output

def _hold_to_contract(ctx, unchecked):
    # A step of the chain, not a validation beside it, so that nothing can use an object that breaks its contract.
    hsaco = ctx.actions.declare_file(ctx.label.name + ".hsaco")
    terms = ["--forbid=" + pattern for pattern in ctx.attr.forbidden]
    terms += ["--wave-size={}".format(ctx.attr.wave_size)] if ctx.attr.wave_size else []
    terms += ["--mode=" + ctx.attr.mode] if ctx.attr.mode else []
    terms += ["--no-scratch"] if ctx.attr.no_scratch else []
    run_tool(
        ctx,
        ctx.attr._check_contract,
        ["--arch=" + ctx.attr.arch, "--object=" + unchecked.path, "--output=" + hsaco.path] + terms,
        inputs = [unchecked],
        outputs = [hsaco],
        mnemonic = "HsacoContract",
        progress_message = "Checking the contract of %{label}",
    )
    return hsaco

def _verify(ctx, hsaco, path):
    entry = ctx.actions.declare_file(ctx.label.name + ".json")
    arguments = ["--object=" + hsaco.path, "--path=" + path]
    message = "Verifying %{label} in the emulator"
    _run(ctx, ctx.attr.verifier, entry, arguments, [hsaco], mnemonic = "HsacoVerify", progress_message = message)
    return entry

def _hsaco_impl(ctx):
    path = ctx.attr.path or ctx.label.name.removesuffix("_" + ctx.attr.arch) + ".hsaco"
    hsaco = _hold_to_contract(ctx, _generate(ctx, "hsaco", ".unchecked"))
    entry = _verify(ctx, hsaco, path) if ctx.attr.verifier else None
    return [
        DefaultInfo(files = depset([hsaco]), runfiles = ctx.runfiles([hsaco])),
        OutputGroupInfo(
            asm = [_generate(ctx, "asm", ".s")],
            llvm = [_generate(ctx, "llvm", ".ll")],
            verification = [entry] if entry else [],
        ),
        HsacoInfo(objects = depset([struct(label = ctx.label, arch = ctx.attr.arch, file = hsaco, path = path, entry = entry)])),
    ]

_hsaco = rule(
    _hsaco_impl,
    attrs = {
        "arch": attr.string(mandatory = True),
        "arguments": attr.string_list(doc = "For both the generator and the verifier."),
        "forbidden": attr.string_list(doc = "Contract: instructions that may not appear, as patterns such as `v_wmma*`."),
        "generator": attr.label(cfg = "exec", executable = True, mandatory = True, doc = "Gets `--arch`, `--output` and `--emit`."),
        "inputs": attr.label_keyed_string_dict(allow_files = True, doc = "Files, each with the flag that passes its path."),
        "mode": attr.string(doc = "Contract: `wgp` or `cu`.", values = ["", "cu", "wgp"]),
        "no_scratch": attr.bool(doc = "Contract: no scratch memory and no spilled vector register."),
        "path": attr.string(doc = "Where it goes in a release. By default the name, less `_<arch>`, with `.hsaco`."),
        "srcs": attr.label_list(allow_files = True, doc = "Other files that the two programs read."),
        "supports_workers": attr.bool(doc = "Whether the two programs speak the JSON protocol of persistent workers."),
        "verifier": attr.label(cfg = "exec", executable = True, doc = "Gets `--arch`, `--output`, `--object` and `--path`."),
        "wave_size": attr.int(doc = "Contract: 32 or 64.", values = [0, 32, 64]),
        "_check_contract": attr.label(cfg = "exec", default = "//toolchain:check_contract", executable = True),
    },
    cfg = arch_transition,
    provides = [HsacoInfo],
)

def hsaco(name, arch, requires = [], target_compatible_with = [], **kwargs):
    """One code object. The output groups `llvm`, `asm` and `verification` give its IR, assembly and manifest entry.

    Args:
      name: by convention `<kernel>_<arch>`.
      arch: the architecture.
      requires: capabilities. If `arch` lacks one, `//...` skips the target and naming it is an error.
      target_compatible_with: further constraints.
      **kwargs: the generator, the verifier, their arguments and the contract.
    """
    arch_row(arch)  # refuses an unknown name
    constraints = [capability_constraint(capability) for capability in requires]
    _hsaco(name = name, arch = arch, target_compatible_with = constraints + target_compatible_with, **kwargs)

def objects_of(targets):
    return depset(transitive = [target[HsacoInfo].objects for target in targets])

def _hsaco_group_impl(ctx):
    members = ctx.attr.members
    files = depset(ctx.files.members)
    groups = {
        group: depset(transitive = [member[OutputGroupInfo][group] for member in members])
        for group in ("asm", "llvm", "verification")
    }
    return [
        DefaultInfo(files = files, runfiles = ctx.runfiles(transitive_files = files)),
        OutputGroupInfo(**groups),
        HsacoInfo(objects = objects_of(members)),
    ]

hsaco_group = rule(
    _hsaco_group_impl,
    doc = "Several objects under one name.",
    attrs = {"members": attr.label_list(providers = [HsacoInfo])},
    provides = [HsacoInfo],
)

def by_architecture(members):
    """The `members` of a group that gives a release its own architecture's objects, and all of them to any other user.

    Args:
      members: labels, by architecture.

    Returns:
      A select.
    """
    own = {arch_constraint(arch): members.get(arch, []) for arch in ALL_ARCHS}
    return select(own | {"//conditions:default": [label for labels in members.values() for label in labels]})
