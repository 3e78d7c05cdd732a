"""Training on every device that JAX sees: each holds the networks, and takes part of each batch."""

from functools import cache
from typing import TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

Tree = TypeVar("Tree")


@cache
def _mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), ("rows",))


def on_every_device(tree: Tree) -> Tree:
    whole = NamedSharding(_mesh(), PartitionSpec()) if _mesh().size > 1 else None
    return jax.device_put(tree, whole)


def on_one_device(tree: Tree) -> Tree:
    return jax.device_put(jax.device_get(tree))


def split_by_row(tree: Tree) -> Tree:
    """For use in compiled code. The compiler then adds up the devices' gradients."""
    return _constrained(tree, PartitionSpec("rows"))


def kept_whole(tree: Tree) -> Tree:
    return _constrained(tree, PartitionSpec())


def _constrained(tree: Tree, layout: PartitionSpec) -> Tree:
    if _mesh().size == 1:
        return tree
    return jax.lax.with_sharding_constraint(tree, NamedSharding(_mesh(), layout))
