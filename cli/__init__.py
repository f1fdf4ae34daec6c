"""The `gfxforge` command."""
