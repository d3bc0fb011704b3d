"""Execution backends for a study's jobs. All engines start the same worker process."""
