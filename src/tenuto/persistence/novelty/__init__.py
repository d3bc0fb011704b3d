"""SNAP's counters, which estimate the visit count of a state."""
