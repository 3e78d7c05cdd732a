"""Letting Numba run in a read-only install with no home folder.

Numba keeps compiled code beside the source or in the user's cache folder, and refuses to define a
cached function where it can write to neither.
"""

import atexit
import os
import sys
from pathlib import Path


def find_a_place() -> None:
    """Where Numba has a place of its own, this changes nothing and imports nothing."""
    if _is_writable(Path(__file__).parent / "__pycache__"):
        return
    import shutil
    import tempfile

    from platformdirs import user_cache_dir

    places = os.environ.get("NUMBA_CACHE_DIR"), user_cache_dir("numba")
    if any(place and Path(place).is_absolute() and _is_writable(Path(place)) for place in places):
        return
    try:
        folder = tempfile.mkdtemp(prefix="longgame-")  # private, since the cache holds code
    except OSError:
        from numba.core.dispatcher import Dispatcher

        # Numba has no setting for this.
        Dispatcher.enable_caching = lambda _: None  # type: ignore[method-assign, assignment]
        return
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    os.environ["NUMBA_CACHE_DIR"] = folder
    if numba := sys.modules.get("numba"):
        numba.config.reload_config()


def _is_writable(folder: Path) -> bool:
    """Or whether it could be made."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    return os.access(nearest, os.W_OK | os.X_OK) and nearest.is_dir()
