"""Finds what is in this machine: its GPUs, and the software that drives them."""
