"""Keeps compiled programs on disk, so that a second run starts at once."""

import os

import jax
from platformdirs import user_cache_path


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
