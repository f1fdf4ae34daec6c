load(":folders.bzl", "package_files")
load(":python.bzl", "locked_python_binary", "python_package")

package_files()

exports_files([
    "launcher.sh.tpl",
    "package_init.py",
    "pytest_main.py",
])

locked_python_binary(
    name = "compile_bytecode",
    main = "compile_bytecode.py",
    visibility = ["//visibility:public"],
)

locked_python_binary(
    name = "write_zip",
    main = "write_zip.py",
    visibility = ["//visibility:public"],
)

python_package(
    name = "worker",
    srcs = ["worker.py"],
    visibility = ["//:__subpackages__"],
)
