"""Persistence rules, which decide whether, where and for how long to repeat the last action."""
