"""Many runs at once: planning them, running them on an engine, and the papers' experiments."""
