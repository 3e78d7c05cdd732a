"""The ensemble's network. It uses operators alone, so that NumPy can act and JAX can train."""

from typing import Any

import numpy as np

# Weights and biases of the three layers, in turn.
Layers = list[Any]


def new_layers(rng: np.random.Generator, sizes: tuple[int, int, int], is_prior: bool) -> Layers:
    """A prior's outputs have an sd near 1 whatever the input; a learner's start at zero."""
    inputs, hidden, n_actions = sizes
    layers = [
        rng.normal(0, 1.0 if is_prior else 0.3, (inputs, hidden)),
        rng.normal(0, 1.0 if is_prior else 0.3, hidden),
        rng.normal(0, (2 / hidden) ** 0.5, (hidden, hidden)),
        np.zeros(hidden),
        rng.normal(0, hidden**-0.5 * is_prior, (hidden, n_actions)),
        np.zeros(n_actions),
    ]
    return [layer.astype(np.float32) for layer in layers]


def outputs(layers: Layers, projected: Any) -> Any:
    """The network's values, given `projected`, the inputs times the first layer's weights."""
    hidden = projected + layers[1]
    # Normalising bounds the values of inputs far from the data, which keeps their backups stable.
    hidden = hidden / ((hidden * hidden).mean(axis=-1, keepdims=True) + 1e-6) ** 0.5
    hidden = (hidden * (hidden > 0)) @ layers[2] + layers[3]
    return (hidden * (hidden > 0)) @ layers[4] + layers[5]
