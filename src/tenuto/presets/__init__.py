"""Presets. Each holds only its differences from the defaults, which are the published values."""
