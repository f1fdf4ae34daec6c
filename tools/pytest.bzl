"""Tests that run one file of tests/ with pytest."""

load("@test_needs//:needs.bzl", "NEEDS")
load("//third_party:dependencies.bzl", "WHEEL_GROUPS")
load(":python.bzl", "locked_python_test")

# What a download needs from the user's environment.
_NETWORK_VARIABLES = [
    "CONDA_CHANNEL_ALIAS",
    "CURL_CA_BUNDLE",
    "HF_ENDPOINT",
    "HF_HUB_DISABLE_XET",
    "HF_HUB_DOWNLOAD_TIMEOUT",
    "HF_HUB_ETAG_TIMEOUT",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "PIP_CERT",
    "PIP_INDEX_URL",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "UV_DEFAULT_INDEX",
    "http_proxy",
    "https_proxy",
    "no_proxy",
]

# What GPU runtimes read from the user's environment.
_GPU_VARIABLES = [
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "HSA_OVERRIDE_GFX_VERSION",
    "LD_LIBRARY_PATH",
    "ROCM_PATH",
    "ROCR_VISIBLE_DEVICES",
]

# Needs that are more than a group of wheels or a folder's library, as attributes of the test.
_SPECIAL_NEEDS = {
    "aitersources": {"data": ["//tests:aitersources"]},
    "bazel": {
        "data": ["//:all_files", "@locked//:llvm"],
        "deps": ["@locked//:runtime"],
        # A second Bazel needs the host's python3 and the cache of the first, and has a sandbox of its own.
        "env_inherit": ["GFXFORGE_BAZEL_RULES", "GFXFORGE_CACHE", "HOME", "PATH", "XDG_CACHE_HOME"],
        "tags": ["no-remote", "no-sandbox"],
    },
    "buildifier": {"data": ["//tests:buildifier"]},
    "compiler": {"deps": ["//compiler", "//compiler:hip", "//compiler:ptx"]},
    "flashattn": {"data": ["//tests:flashattn", "//packaging:flash_attn/flash_attn_2_cuda.py"]},
    "hip": {"data": ["//tests:hip"]},
    "hiprtc": {"data": ["//toolchain:hiprtc"]},
    "kernels": {"deps": ["//kernels", "//kernels:texture"]},
    "ligertests": {"data": ["//tests:ligertests"]},
    "manual": {"tags": ["manual"]},
    "network": {"env_inherit": _NETWORK_VARIABLES, "tags": ["requires-network"]},
    "objects": {},  # see `objects` below
    "runtime": {"deps": ["//runtime"]},  # the folder, which has the wheels of that name too
    "slow": {"tags": ["slow"]},
    "sources": {"data": ["//:all_files"]},
    "torchsources": {"data": ["//tests:torchsources"]},
    "triton36": {"data": ["//tests:triton36"]},
    "uv": {"data": ["//tests:uv"]},
}

def _attributes_for(need):
    if need in _SPECIAL_NEEDS:
        return _SPECIAL_NEEDS[need]
    if need in WHEEL_GROUPS:
        return {"deps": ["@locked//:" + need]}
    return {"data": [need]} if "//" in need else {"deps": ["//" + need]}

def pytest_test(name, src, args = [], objects = "//tests:objects", tags = [], timeout = "long", **kwargs):
    """Runs one test file, with the dependencies that its text asks for.

    Args:
      name: the target's name.
      src: the file's path from the root of the repository, such as `tests/ops/test_attention.py`.
      args: more arguments for pytest.
      objects: the objects that it gets ready built, if it needs `objects` or `ops`.
      tags: as for any test. One with neither `gpu` nor `programs` is tagged `nogpu`.
      timeout: as for any test.
      **kwargs: passed to locked_python_test. `data`, `deps` and `env_inherit` add to what was found.
    """
    found = NEEDS[src]
    folders = [file.split("/")[1] for file in found["files"] if file.count("/") > 1]
    lists = {
        "data": ["//:manual", "//:pyproject.toml"] + ["//tests:{}_data".format(folder) for folder in folders],
        "deps": ["@locked//:pytest"],
        "env_inherit": [],
        "tags": tags if "gpu" in tags or "programs" in tags else tags + ["nogpu"],
    }
    if "objects" in found["needs"] or "ops" in found["needs"]:
        lists["data"].append(objects)
    for more in [_attributes_for(need) for need in found["needs"]] + [kwargs]:
        for key, values in lists.items():
            lists[key] = {value: None for value in values + more.get(key, [])}.keys()
    locked_python_test(
        name = name,
        srcs = ["//tests:" + file.removeprefix("tests/") for file in found["files"]],
        main = "//tools:pytest_main.py",
        args = [src] + args,
        timeout = timeout,
        **(kwargs | lists)
    )

def gpu_test(name, src, pool, tags = [], **kwargs):
    """A `pytest_test` that needs a GPU. `--config=<pool>` selects it, and a remote service runs it in that pool."""
    pytest_test(
        name = name,
        src = src,
        env_inherit = _GPU_VARIABLES,
        exec_properties = {"test.Pool": pool},
        # `external`, since the card is no input of the test and so a result must not be cached.
        tags = tags + ["external", "gpu", pool],
        **kwargs
    )
