"""Keeps compiled programs on disk, so that a second run starts at once, and few in memory."""

import os
from collections.abc import Hashable

import jax
from platformdirs import user_cache_path

_MOST_PROGRAMS = 16
_loaded: set[Hashable] = set()


def make_room_for(program: Hashable) -> None:
    """A training program takes over a thousand memory mappings, and Linux allows 65,530 in all.

    JAX never drops one, so a process that fitted some fifty different logs would crash.
    """
    if program not in _loaded and len(_loaded) >= _MOST_PROGRAMS:
        jax.clear_caches()
        _loaded.clear()
    _loaded.add(program)


def enable() -> None:
    """A cache that the user has set up for JAX is left as it is."""
    if jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        return
    folder = user_cache_path("longgame") / "jax"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return  # a read-only home costs only the compile time
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
