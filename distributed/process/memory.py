"""Keeps a role that runs for days from holding on to what it no longer uses."""

import ctypes
import gc

_M_ARENA_MAX = -8


def give_back_memory() -> None:
    """An export leaves megabytes of graphs in cycles, which Python would seldom collect."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def limit_arenas() -> None:
    """Otherwise each of gRPC's threads keeps the largest item's memory in its own heap."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_M_ARENA_MAX, 2)
