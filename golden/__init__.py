"""What counts as right: float64 references, golden bundles and their remotes."""
