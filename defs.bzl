"""What other repositories load. docs/bazel.md describes each name."""

load("//hardware:private/platforms.bzl", _ALL_ARCHS = "ALL_ARCHS")
load("//packaging:private/release.bzl", _release = "release")
load("//toolchain:private/hsaco.bzl", _HsacoInfo = "HsacoInfo", _hsaco = "hsaco", _hsaco_group = "hsaco_group")
load("//tools:kernels.bzl", _hip_kernel = "hip_kernel", _ptx_kernels = "ptx_kernels", _python_kernel = "python_kernel")
load("//tools:python.bzl", _locked_python_binary = "locked_python_binary", _locked_python_test = "locked_python_test")

ALL_ARCHS = _ALL_ARCHS
HsacoInfo = _HsacoInfo
hip_kernel = _hip_kernel
hsaco = _hsaco
hsaco_group = _hsaco_group
locked_python_binary = _locked_python_binary
locked_python_test = _locked_python_test
ptx_kernels = _ptx_kernels
python_kernel = _python_kernel
release = _release
