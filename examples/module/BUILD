load("@gfxforge//:defs.bzl", "hip_kernel", "ptx_kernels", "python_kernel", "release")

python_kernel(
    name = "rmsnorm",
    src = "rmsnorm.py",
    no_scratch = True,
)

hip_kernel(
    name = "softmax",
    src = "softmax.hip",
    check = "softmax_check.py",
    kernel = "softmax<__half>",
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
        ":softmax",
    ],
)
