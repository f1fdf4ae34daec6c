load(":folders.bzl", "package_files")
load(":python.bzl", "python_package")

package_files()

exports_files([
    "launcher.sh.tpl",
    "pytest_main.py",
])

python_package(
    name = "worker",
    srcs = ["worker.py"],
    visibility = ["//:__subpackages__"],
)
