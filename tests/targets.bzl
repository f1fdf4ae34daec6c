"""A target for every test file, so that adding one takes no edit here."""

load("//hardware:private/platforms.bzl", "ALL_ARCHS", "DEFAULT_ARCHS")
load("//tools:folders.bzl", "sources")
load("//tools:pytest.bzl", "pytest_test")

# What GPU runtimes read from the user's environment.
_GPU_VARIABLES = [
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "HSA_OVERRIDE_GFX_VERSION",
    "LD_LIBRARY_PATH",
    "ROCM_PATH",
    "ROCR_VISIBLE_DEVICES",
]

def _gpu_test(name, src, pool, **kwargs):
    pytest_test(
        name = name,
        src = src,
        env_inherit = _GPU_VARIABLES,
        exec_properties = {"test.Pool": pool},
        # The card is no input of the test, so a result must not be cached.
        tags = ["external", "gpu", pool],
        **kwargs
    )

def _probes(name, src):
    for arch in ALL_ARCHS:
        _gpu_test(
            name = "{}_{}".format(name, arch),
            src = src,
            pool = arch,
            env = {"GFXFORGE_PROBE_ARCH": arch, "GFXFORGE_PROBE_DEVICE": "hip:0"},
        )
        pytest_test(
            name = "{}_{}_emulated".format(name, arch),
            src = src,
            env = {"GFXFORGE_PROBE_ARCH": arch, "GFXFORGE_PROBE_DEVICE": "emulator:" + arch},
            tags = [] if arch in DEFAULT_ARCHS else ["manual"],
        )

def declare_tests(name, run_elsewhere = []):
    """Declares `<folder>/test_x` for each `<folder>/test_x.py`, and the suite `<folder>` of those that need no GPU.

    Args:
      name: of the suite of all the tests here that need no GPU.
      run_elsewhere: files that another package's macro runs.
    """
    suites = {file.partition("/")[0]: [] for file in sources(["*/**"])}
    for file in sources(["**/test_*.py"], exclude = run_elsewhere):
        target, src = file.removesuffix(".py"), "tests/" + file
        if file.startswith("probes/"):
            _probes(target, src)
            suites["probes"] += ["{}_{}_emulated".format(target, arch) for arch in DEFAULT_ARCHS]
        elif file.endswith("_gpu.py"):
            _gpu_test(target, src, pool = "nvidia")
        else:
            pytest_test(name = target, src = src)
            suites.get(file.partition("/")[0], []).append(target)
    for folder, tests in suites.items():
        native.filegroup(name = folder + "_data", srcs = sources([folder + "/**"], exclude = ["**/*.py"]))
        if tests:  # an empty suite would mean every test
            native.test_suite(name = folder, tests = tests)
    native.test_suite(name = name, tags = ["nogpu"])
