load("//tools:folders.bzl", "gfxforge_library", "package_files")

package_files()

gfxforge_library(
    name = "integrations",
    deps = [
        "//ops",
        "//timing",
    ],
)
