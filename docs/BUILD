load("//tools:folders.bzl", "package_files")

package_files()
