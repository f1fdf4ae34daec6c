"""The kernels that releases hold. Literals only: Starlark loads this file and Python reads it with `ast`.

In a release, `{atom}` is the architecture's best, and `{fp8}` the e4m3 flavour that its users keep caches in.
"""

# Every architecture has targets for these, and for its own.
ATOMS = ["wmma", "mfma", "dot2"]

FP8_FLAVOURS = ["e4m3", "e4m3fnuz"]

KERNELS = [
    "attention_{atom}_f16_d64",
    "attention_{atom}_f16_d96",
    "attention_{atom}_f16_d128",
    "attention_{atom}_f16_d160",
    "attention_{atom}_f16_d192v128",
    "attention_{atom}_f16_d256",
    "attention_{atom}_f16_d512",
    "attention_{atom}_bf16_d64",
    "attention_{atom}_bf16_d96",
    "attention_{atom}_bf16_d128",
    "attention_{atom}_bf16_d160",
    "attention_{atom}_bf16_d192v128",
    "attention_{atom}_bf16_d256",
    "attention_{atom}_bf16_d512",
    "attention_{atom}_e4m3_d128",
    "attention_{atom}_f16_d64_decode",
    "attention_{atom}_f16_d128_decode",
    "attention_{atom}_bf16_d64_decode",
    "attention_{atom}_bf16_d128_decode",
    "attention_{atom}_f16_d64_training",
    "attention_{atom}_f16_d128_training",
    "attention_{atom}_f16_d256_training",
    "attention_{atom}_bf16_d64_training",
    "attention_{atom}_bf16_d128_training",
    "attention_{atom}_bf16_d192v128_training",
    "attention_{atom}_bf16_d256_training",
    "dq_{atom}_f16_d64",
    "dq_{atom}_f16_d128",
    "dq_{atom}_f16_d256",
    "dq_{atom}_f16_d512",
    "dq_{atom}_bf16_d64",
    "dq_{atom}_bf16_d128",
    "dq_{atom}_bf16_d256",
    "dq_{atom}_bf16_d512",
    "dkv_{atom}_f16_d64",
    "dkv_{atom}_f16_d128",
    "dkv_{atom}_f16_d256",
    "dkv_{atom}_f16_d512",
    "dkv_{atom}_bf16_d64",
    "dkv_{atom}_bf16_d128",
    "dkv_{atom}_bf16_d256",
    "dkv_{atom}_bf16_d512",
    "dmask_{atom}_f16",
    "dmask_{atom}_bf16",
    "dsinks",
    "paged_{atom}_f16_d64",
    "paged_{atom}_f16_d128",
    "paged_{atom}_f16_d128_kv{fp8}",
    "paged_{atom}_f16_d256",
    "paged_{atom}_bf16_d64",
    "paged_{atom}_bf16_d128",
    "paged_{atom}_bf16_d128_kv{fp8}",
    "paged_{atom}_bf16_d256",
    "paged_{atom}_bf16_d576v512",
    "decode_{atom}_f16_d64",
    "decode_{atom}_f16_d128",
    "decode_{atom}_f16_d128_kv{fp8}",
    "decode_{atom}_f16_d256",
    "decode_{atom}_bf16_d64",
    "decode_{atom}_bf16_d128",
    "decode_{atom}_bf16_d128_kv{fp8}",
    "decode_{atom}_bf16_d256",
    "decode_{atom}_bf16_d576v512",
    "mask_blocks",
    "reduce_f16",
    "reduce_bf16",
    "scalar_bf16_d128",
    "append_f16_kvf16",
    "append_f16_kv{fp8}",
    "append_bf16_kvbf16",
    "append_bf16_kv{fp8}",
    "dequant_{fp8}_bf16",
    "gemm_{atom}_f16",
]

# Releases hold these too where the architecture's `matrix` is one that can multiply with a depth of 16.
FINE_KERNELS = [
    "attention_{atom}_f16_d48",
    "attention_{atom}_f16_d80",
]

FINE_MATRICES = ["dot2", "fma", "fma_mix", "wmma_rdna3", "wmma_rdna4", "mma_sync"]

# What `//...` builds for the families whose whole release it leaves to `//packaging:all_releases`.
SAMPLE_KERNELS = [
    "attention_{atom}_f16_d64",
    "attention_{atom}_bf16_d128",
    "attention_{atom}_f16_d64_training",
    "dq_{atom}_f16_d64",
    "dkv_{atom}_f16_d64",
    "dmask_{atom}_f16",
    "dsinks",
    "paged_{atom}_f16_d64",
    "decode_{atom}_f16_d64",
    "mask_blocks",
    "reduce_f16",
    "gemm_{atom}_f16",
]
