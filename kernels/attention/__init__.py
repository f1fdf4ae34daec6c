"""The attention kernels, their parts, and the choice among their configurations."""
