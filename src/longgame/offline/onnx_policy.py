"""A policy as one ONNX model: from states to actions, with the scaling and the selection."""

import jax
import numpy as np
from onnx import ModelProto

from longgame.offline.arrays import Scaler
from longgame.offline.catalogue import item_keys
from longgame.offline.onnx_graph import Graph
from longgame.offline.trained import Trained


def policy_model(trained: Trained, states: Scaler, actions: Scaler, scalar: bool) -> ModelProto:
    algorithm, nets, space = trained.algorithm, trained.nets, trained.space
    state_size, action_size = algorithm.shape.state, algorithm.shape.action
    graph = Graph(state_size)
    state = graph.call(states.scale, ("states", [state_size])), [state_size]
    if not algorithm.shape.has_items:
        action = graph.call(lambda each: algorithm.act(nets, each, space), state)
        action = graph.call(actions.restore, (action, [action_size]))
        if scalar:
            return graph.finish(graph.node("Squeeze", action, [1]), np.float32, [])
        return graph.finish(action, np.float32, [action_size])

    def query(state: jax.Array) -> jax.Array:
        behaviour, shift = algorithm.propose(nets, state, space)
        return shift if behaviour is None else behaviour + shift

    def value(state: jax.Array, vectors: jax.Array) -> jax.Array:
        return algorithm.value(nets, state[:, None], vectors, space)

    keys = item_keys(space.vectors, space.popularity[0])
    count = min(algorithm.candidates, len(keys))
    best = graph.node(
        "TopK", graph.node("MatMul", graph.call(query, state), keys.T), [count], output=1
    )
    if count > 1:
        vectors = graph.node("Gather", space.vectors, best), [count, action_size]
        place = graph.node("ArgMax", graph.call(value, state, vectors), axis=1)
        best = graph.node("GatherElements", best, place, axis=1)
    return graph.finish(graph.node("Squeeze", best, [1]), np.int64, [])
