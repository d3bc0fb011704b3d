"""Building blocks of learners and rules."""
