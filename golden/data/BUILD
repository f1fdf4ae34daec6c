load("//golden:private/tiers.bzl", "golden_tests")

exports_files(["golden.lock"])

# Tensors that were pulled or generated here are not part of the repository.
filegroup(
    name = "all_files",
    srcs = glob(
        ["**"],
        exclude = ["**/*.bin"],
    ),
    visibility = ["//:__subpackages__"],
)

golden_tests(name = "smoke")

golden_tests(
    name = "quick",
    manual = True,
)

golden_tests(
    name = "standard",
    manual = True,
)
