"""Networks to named arrays and back, for saving."""

from collections.abc import Mapping
from typing import TypeVar

import jax
import numpy as np

Tree = TypeVar("Tree")


def to_arrays(tree: object, prefix: str) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path(tree)
    return {_name(prefix, path): np.asarray(leaf) for path, leaf in leaves}


def from_arrays(like: Tree, arrays: Mapping[str, np.ndarray], prefix: str) -> Tree:
    return jax.tree.map_with_path(lambda path, _: jax.device_put(arrays[_name(prefix, path)]), like)


def _name(prefix: str, path: tuple) -> str:
    return f"{prefix}.{jax.tree_util.keystr(path, simple=True, separator='.')}"
