"""Runs every role on this host, as supervised processes."""
