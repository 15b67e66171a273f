"""Checks of the Metal kernels that need no Mac: see docs/testing.md."""
