"""The loop and what it keeps: evaluation, checkpoints and logs."""
