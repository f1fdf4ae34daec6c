load("//tools:folders.bzl", "gfxforge_library", "package_files", "sources")
load(":private/targets.bzl", "declare_kernels")

package_files()

# The two libraries are released labels. Of the folders below, only the emulator could import them without a cycle.
package_group(
    name = "users",
    packages = [
        "-//emulator/...",
        "public",
    ],
)

gfxforge_library(
    name = "kernels",
    exclude = ["texture/**"],
    visibility = [":users"],
    deps = ["//compiler"],
)

gfxforge_library(
    name = "texture",
    srcs = sources(["texture/**"]),
    visibility = [":users"],
    deps = [
        ":kernels",
        "//compiler:ptx",
    ],
)

declare_kernels(
    name = "released",
    visibility = ["//visibility:public"],
)
