"""Learners: the base algorithms, with their networks and losses."""
