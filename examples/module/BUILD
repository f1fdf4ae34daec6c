load("@gfxforge//:defs.bzl", "ptx_kernels", "python_kernel", "release")

python_kernel(
    name = "rmsnorm",
    src = "rmsnorm.py",
    no_scratch = True,
)

ptx_kernels(
    name = "filters",
    src = "image_filters.ptx",
    entries = ["brighten"],
    recordings = ["image_filters.npz"],
)

release(
    name = "release_gfx1100",
    arch = "gfx1100",
    kernels = [
        ":filters",
        ":rmsnorm",
    ],
)
