"""The order of the top-level folders, and the macros that every BUILD file in them uses."""

load(":python.bzl", "python_package")

# A folder may import only from earlier rows.
_LAYERS = [
    ["hardware"],
    ["toolchain"],
    ["compiler", "emulator"],
    ["kernels", "timing"],
    ["runtime"],
    ["ops"],
    ["golden", "integrations"],
    ["bench", "packaging", "planner"],
    ["cli"],
]

INSTALLED_FOLDERS = [folder for row in _LAYERS for folder in row if folder != "packaging"]

# These use the product from outside, as the root package's public targets do.
_USERS = ["//:__pkg__", "//examples:__subpackages__", "//tests:__subpackages__", "//tools/actions:__pkg__"]

_LITTER = ["**/__pycache__/**", "**/.*_cache/**", "**/.hypothesis/**", "**/*.egg-info/**", "**/bazel-*/**", "**/bazel-*"]

def _visible_above():
    # The calling folder itself, and the folders of later rows.
    folder = native.package_name().partition("/")[0]
    row = [index for index, folders in enumerate(_LAYERS) if folder in folders][0]
    above = [name for folders in _LAYERS[row + 1:] for name in folders]
    return ["//{}:__subpackages__".format(name) for name in [folder] + above] + _USERS

def sources(include, exclude = []):
    """A glob that leaves out what running Python or Bazel in the checkout leaves behind."""
    return native.glob(include, exclude = exclude + _LITTER, allow_empty = True)

def gfxforge_library(name, srcs = None, exclude = [], visibility = None, **kwargs):
    """Serves files of the folder `x/` as the package `gfxforge.x`, to the folders above it.

    Args:
      name: the target's name.
      srcs: modules and their data; by default all that the folder holds.
      exclude: patterns to leave out of that default.
      visibility: in place of the folders above.
      **kwargs: `deps` and `data`.
    """
    if srcs == None:
        srcs = sources(["**"], exclude + ["BUILD", "private/**"])
    python_package(name = name, srcs = srcs, visibility = visibility or _visible_above(), **kwargs)

def package_files(name = "all_files"):
    """Every file in and below this package, for the lint tests and for tests that install or build a copy."""
    below = native.subpackages(include = ["**"], exclude = _LITTER, allow_empty = True)
    native.filegroup(
        name = name,
        srcs = sources(["**"]) + ["//{}/{}:{}".format(native.package_name(), path, name) for path in below],
        visibility = ["//:__subpackages__"],
    )
