"""The table of methods, and the construction of their learners and rules."""
