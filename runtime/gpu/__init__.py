"""Real GPUs, through HIP's module API and CUDA's driver API, which mirror each other."""
