"""Exploration: the perturbation of new actions while collecting. Any kind works with any rule."""
