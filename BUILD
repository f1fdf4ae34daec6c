load("//tools:folders.bzl", "sources")
load("//tools:python.bzl", "python_package")

exports_files([
    "LICENSE",
    "README.md",
    "pyproject.toml",
    "ruff.toml",
])

# The whole of `gfxforge`, for Python targets in other modules.
python_package(
    name = "gfxforge",
    init = "//tools:package_init.py",
    visibility = ["//visibility:public"],
    deps = ["//cli"],
)

filegroup(
    name = "manual",
    srcs = sources(["*.md"]) + [
        "//docs:all_files",
        "//examples:all_files",
    ],
    visibility = ["//:__subpackages__"],
)

filegroup(
    name = "all_files",
    srcs = sources(
        [
            "*",
            ".ci/*",
            ".dvc/config",
        ],
        exclude = [
            ".bazelrc.local",
            ".git",
            "MODULE.bazel.lock",
        ],
    ) + [
        "//{}:all_files".format(folder)
        for folder in subpackages(
            include = ["*"],
            exclude = ["bazel-*"],
        )
    ],
    visibility = ["//:__subpackages__"],
)
