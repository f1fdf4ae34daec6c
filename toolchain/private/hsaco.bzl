"""The hsaco rule: one code object for one architecture, from any generator."""

load("//hardware:private/platforms.bzl", "arch_row", "arch_transition", "capability_constraint")
load("//tools:worker.bzl", "run_tool")

HsacoInfo = provider(
    doc = "A code object that has met its contract.",
    fields = {
        "arch": "the architecture's name",
        "arguments": "what the generator was told about the kernel, which a verifier is told too",
        "file": "the linked object",
        "inputs": "the files that the generator read",
        "path": "where it goes in a release",
    },
)

def _generate(ctx, kind, output, arguments):
    run_tool(
        ctx,
        ctx.attr.generator,
        ["--arch=" + ctx.attr.arch, "--emit=" + kind, "--output=" + output.path] + arguments,
        inputs = ctx.files.inputs + ctx.files.srcs,
        outputs = [output],
        worker = ctx.attr.generator_is_worker,
        mnemonic = "HsacoCompile",
        progress_message = "Compiling %{label} to " + kind,
    )

def _contract_arguments(attr):
    arguments = ["--forbid=" + pattern for pattern in attr.forbidden]
    arguments += ["--wave-size={}".format(attr.wave_size)] if attr.wave_size else []
    arguments += ["--mode=" + attr.mode] if attr.mode else []
    return arguments + (["--no-scratch"] if attr.no_scratch else [])

def _hsaco_impl(ctx):
    name = ctx.label.name
    arguments = ctx.attr.arguments + ["{}={}".format(flag, file.path) for target, flag in ctx.attr.inputs.items() for file in target.files.to_list()]
    unchecked = ctx.actions.declare_file(name + ".unchecked")
    ir = ctx.actions.declare_file(name + ".ll")
    asm = ctx.actions.declare_file(name + ".s")
    for kind, output in {"asm": asm, "hsaco": unchecked, "llvm": ir}.items():
        _generate(ctx, kind, output, arguments)

    # A step of the chain, not a validation beside it, so that nothing can use an object that breaks its contract.
    hsaco = ctx.actions.declare_file(name + ".hsaco")
    run_tool(
        ctx,
        ctx.attr._check_contract,
        ["--arch=" + ctx.attr.arch, "--object=" + unchecked.path, "--output=" + hsaco.path] + _contract_arguments(ctx.attr),
        inputs = [unchecked],
        outputs = [hsaco],
        mnemonic = "HsacoContract",
        progress_message = "Checking the contract of %{label}",
    )
    return [
        DefaultInfo(files = depset([hsaco]), runfiles = ctx.runfiles([hsaco])),
        OutputGroupInfo(asm = depset([asm]), llvm = depset([ir])),
        HsacoInfo(
            arch = ctx.attr.arch,
            arguments = arguments,
            file = hsaco,
            inputs = ctx.files.inputs + ctx.files.srcs,
            path = ctx.attr.path or name.removesuffix("_" + ctx.attr.arch) + ".hsaco",
        ),
    ]

_hsaco = rule(
    _hsaco_impl,
    attrs = {
        "arch": attr.string(mandatory = True),
        "arguments": attr.string_list(doc = "For the generator, after `--arch`, `--emit` and `--output`."),
        "forbidden": attr.string_list(doc = "Contract: instructions that may not appear, as patterns such as `v_wmma*`."),
        "generator": attr.label(cfg = "exec", executable = True, mandatory = True),
        "generator_is_worker": attr.bool(doc = "Whether the generator speaks the JSON protocol of persistent workers."),
        "inputs": attr.label_keyed_string_dict(allow_files = True, doc = "Files, each with the flag that passes its path."),
        "mode": attr.string(doc = "Contract: `wgp` or `cu`.", values = ["", "cu", "wgp"]),
        "no_scratch": attr.bool(doc = "Contract: no scratch memory and no spilled vector register."),
        "path": attr.string(doc = "Where it goes in a release. By default the name, less `_<arch>`, with `.hsaco`."),
        "srcs": attr.label_list(allow_files = True, doc = "Other files that the generator reads."),
        "wave_size": attr.int(doc = "Contract: 32 or 64.", values = [0, 32, 64]),
        "_check_contract": attr.label(cfg = "exec", default = "//toolchain:check_contract", executable = True),
    },
    cfg = arch_transition,
    provides = [HsacoInfo],
)

def hsaco(name, arch, requires = [], target_compatible_with = [], **kwargs):
    """One code object. The output groups `llvm` and `asm` give its IR and assembly.

    Args:
      name: by convention `<kernel>_<arch>`.
      arch: the architecture.
      requires: capabilities. If `arch` lacks one, `//...` skips the target and naming it is an error.
      target_compatible_with: further constraints.
      **kwargs: the generator, its arguments and the contract.
    """
    arch_row(arch)  # refuses an unknown name
    constraints = [capability_constraint(capability) for capability in requires]
    _hsaco(name = name, arch = arch, target_compatible_with = constraints + target_compatible_with, **kwargs)
