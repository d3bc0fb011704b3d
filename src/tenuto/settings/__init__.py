"""Settings: their schema, and reading and validating them."""
