"""The pure core: one training state, and the functions that act, record and update."""
