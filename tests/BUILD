load("//hardware:private/platforms.bzl", "ALL_ARCHS")
load("//tools:folders.bzl", "package_files")
load("//tools:python.bzl", "env_directory")
load(":targets.bzl", "declare_tests", "prebuilt_objects")

package(default_visibility = ["//:__subpackages__"])

package_files()

exports_files(glob(["**/*.py"]))

declare_tests(name = "nogpu")

prebuilt_objects(
    name = "objects",
    archs = ALL_ARCHS,
)

[
    prebuilt_objects(
        name = "objects_" + arch,
        archs = [arch],
    )
    for arch in ALL_ARCHS
]

env_directory(
    name = "aitersources",
    srcs = ["@locked_aiter//:device_sources"],
    strip_prefix = "site/",
    tags = ["programs"],
    variable = "GFXFORGE_TEST_AITERSOURCES",
)

env_directory(
    name = "buildifier",
    srcs = ["@locked//:buildifier"],
    strip_prefix = "env/bin/",
    variable = "GFXFORGE_TEST_BUILDIFIER",
)

env_directory(
    name = "flashattn",
    srcs = ["@locked_flash_attn//:sdist"],
    strip_prefix = "sdist/",
    tags = ["programs"],
    variable = "GFXFORGE_TEST_FLASHATTN",
)

env_directory(
    name = "hip",
    srcs = ["@locked//:hip"],
    strip_prefix = "env/",
    variable = "GFXFORGE_TEST_HIP",
)

env_directory(
    name = "ligertests",
    srcs = ["@locked_liger//:sdist"],
    strip_prefix = "sdist/",
    tags = ["programs"],
    variable = "GFXFORGE_TEST_LIGERTESTS",
)

env_directory(
    name = "torchsources",
    srcs = ["@locked_torch//:device_sources"],
    strip_prefix = "site/",
    tags = ["programs"],
    variable = "GFXFORGE_TEST_TORCHSOURCES",
)

env_directory(
    name = "triton36",
    srcs = ["@locked_triton36//:site_files"],
    strip_prefix = "site/",
    variable = "GFXFORGE_TEST_TRITON36",
)

env_directory(
    name = "uv",
    srcs = ["@locked_uv//:site_files"],
    strip_prefix = "site/",
    tags = ["programs"],
    variable = "GFXFORGE_TEST_UV",
)
