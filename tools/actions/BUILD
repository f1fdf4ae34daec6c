load("//tools:folders.bzl", "package_files")
load("//tools:python.bzl", "locked_python_binary", "python_package")

# The macros of //:defs.bzl name these from other repositories.
package(default_visibility = ["//visibility:public"])

package_files()

exports_files(glob(["verify_*.py"]))

python_package(
    name = "protocol",
    srcs = [
        "protocol.py",
        "user_kernel.py",
    ],
    deps = [
        "//hardware",
        "//tools:worker",
    ],
)

python_package(
    name = "verifier",
    srcs = [
        "compile_ptx.py",
        "user_check.py",
        "verifier.py",
    ],
    deps = [
        ":protocol",
        "//golden",
    ],
)

# Each program sees only what it needs, so that a change to the emulator, say, compiles nothing again.
[
    locked_python_binary(
        name = name,
        main = name + ".py",
        deps = [
            ":protocol",
            library,
        ],
    )
    for name, library in {
        "check_allowlist": "//golden",
        "compile_catalogue": "//kernels",
        "compile_ptx": "//compiler:ptx",
        "compile_python": "//ops",
        "compile_texture": "//kernels:texture",
        "verify_catalogue": ":verifier",
        "verify_hip": ":verifier",
        "verify_ptx": ":verifier",
        "verify_python": ":verifier",
        "verify_texture": ":verifier",
        "write_listings": "//runtime",
        "write_manifest": "//runtime",
    }.items()
]

locked_python_binary(
    name = "compile_hip",
    data = ["//toolchain:hiprtc"],
    main = "compile_hip.py",
    deps = [
        ":protocol",
        "//compiler:hip",
    ],
)

locked_python_binary(
    name = "write_wheel",
    main = "write_wheel.py",
    deps = [
        "//runtime",
        "@locked//:setuptools",
    ],
)
