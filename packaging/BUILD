load("//:defs.bzl", "ALL_ARCHS", "release")
load("//hardware:private/platforms.bzl", "DEFAULT_ARCHS", "SAMPLED_ARCHS")
load("//tools:folders.bzl", "INSTALLED_FOLDERS", "package_files")
load(":private/wheel.bzl", "wheel")

package(default_visibility = ["//visibility:public"])

package_files()

exports_files(["flash_attn/flash_attn_2_cuda.py"])

[
    release(
        name = "release_" + arch,
        arch = arch,
        kernels = ["//kernels:released"],
        tags = ["slow"] if arch in DEFAULT_ARCHS else ["manual"],
    )
    for arch in ALL_ARCHS
]

filegroup(
    name = "all_releases",
    srcs = ["release_" + arch for arch in ALL_ARCHS],
    tags = ["manual"],
)

# The only zips that hold anything made from a user's PTX.
[
    release(
        name = "release_{}_ptx".format(arch),
        arch = arch,
        kernels = [
            "//kernels:released",
            "@user_ptx//:allowed",
        ],
        tags = ["manual"],
    )
    for arch in ALL_ARCHS
]

# A few verified objects of each family whose release `//...` leaves out.
[
    release(
        name = "sample_" + arch,
        arch = arch,
        kernels = ["//kernels:samples"],
    )
    for arch in SAMPLED_ARCHS
]

[
    wheel(
        name = name,
        srcs = [
            "//:LICENSE",
            "//:README.md",
            "//:pyproject.toml",
        ] + ["//{}:all_files".format(folder) for folder in INSTALLED_FOLDERS],
        releases = releases,
        tags = ["manual"],
        version = module_version(),
    )
    for name, releases in {
        "sample_wheel": ["sample_" + arch for arch in SAMPLED_ARCHS],  # for tests: the real one takes an hour
        "wheel": ["release_" + arch for arch in ALL_ARCHS],
    }.items()
]
