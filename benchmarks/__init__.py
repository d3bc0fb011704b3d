"""Speed and learning checks. See docs/speed.md and docs/methods.md."""
