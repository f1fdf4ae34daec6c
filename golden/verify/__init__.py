"""The gate: what an object must do in the emulator before it may enter a release."""
