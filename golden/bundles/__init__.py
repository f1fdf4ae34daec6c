"""Golden SDPA bundles in hipDNN's format."""
