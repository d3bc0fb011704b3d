"""A validated env interface, with vector or image observations and normalized actions."""
