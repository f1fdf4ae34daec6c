load("//tools:folders.bzl", "gfxforge_library", "package_files")
load(":private/platforms.bzl", "declare_platforms")

package(default_visibility = ["//visibility:public"])

package_files()

declare_platforms(name = "architecture")

gfxforge_library(
    name = "hardware",
    deps = ["@locked//:runtime"],
)
