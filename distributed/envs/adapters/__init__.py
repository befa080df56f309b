"""Gives other environment APIs the one that Rollcast steps."""
