"""Keeps a copy of a run in a folder or a bucket, and restores a run from one."""
