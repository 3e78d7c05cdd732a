"""The ensemble's network. It is written with operators alone, so NumPy can act and JAX can train."""

from typing import Any

import numpy as np

# Weights and biases of the three layers, in turn.
Layers = list[Any]


def new_layers(rng: np.random.Generator, sizes: tuple[int, int, int], is_prior: bool) -> Layers:
    """A prior's outputs have an sd near 1 whatever the input; a learner's start at zero."""
    inputs, hidden, outputs = sizes
    layers = [
        rng.normal(0, FIRST[is_prior], (inputs, hidden)),
        rng.normal(0, BIAS[is_prior], hidden),
        rng.normal(0, (2 / hidden) ** 0.5, (hidden, hidden)),
        np.zeros(hidden),
        rng.normal(0, hidden**-0.5 * is_prior, (hidden, outputs)),
        np.zeros(outputs),
    ]
    return [layer.astype(np.float32) for layer in layers]


FIRST = [0.3, 1.0]
BIAS = [0.1, 0.1]


def outputs(layers: Layers, projected: Any) -> Any:
    """The network's values, given `projected`, the inputs times the first layer's weights."""
    hidden = projected + layers[1]
    hidden = hidden / ((hidden * hidden).mean(axis=-1, keepdims=True) + 1e-6) ** 0.5
    hidden = (hidden * (hidden > 0)) @ layers[2] + layers[3]
    return (hidden * (hidden > 0)) @ layers[4] + layers[5]
