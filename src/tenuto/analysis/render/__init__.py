"""Showing a report: as tables, figures, a page and files for a paper."""
