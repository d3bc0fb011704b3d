"""The run folder's format. Nothing else reads or writes it."""
