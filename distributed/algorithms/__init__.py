"""Algorithms, their networks, and the export of their policies."""
