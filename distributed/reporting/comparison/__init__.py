"""Ranks the settings of several runs, and shows a sweep."""
