"""Kernel sources, their specs, and the choice among them."""
