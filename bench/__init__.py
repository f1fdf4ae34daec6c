"""Benchmarks: compile time, modelled cycles, time on a GPU, and the emulator's speed."""
