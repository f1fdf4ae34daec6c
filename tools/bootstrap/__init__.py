"""What runs before Bazel exists, on the host's python3 and its standard library alone."""
