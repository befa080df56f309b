"""Environments and tools that several tests share."""
