"""Keeps a role that runs for days from holding on to what it no longer uses."""

import ctypes
import gc


def give_back_memory() -> None:
    """An export leaves megabytes of graphs in cycles, which Python would seldom collect."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
