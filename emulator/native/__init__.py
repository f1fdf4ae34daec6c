"""Compiles the emulator's inner loops for the host's CPU."""
