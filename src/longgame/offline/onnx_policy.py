"""A policy as one ONNX model: from states to actions, with the scaling and the selection."""

import jax
import jax.numpy as jnp
import numpy as np
from jax2onnx import to_onnx
from onnx import ModelProto, TensorProto, checker, helper

from longgame.offline.arrays import Scaler
from longgame.offline.catalogue import item_keys
from longgame.offline.trained import Trained

# Old enough for the runtimes that are in service.
_OPSET, _IR_VERSION = 18, 8


def policy_model(trained: Trained, states: Scaler, actions: Scaler, scalar: bool) -> ModelProto:
    algorithm, nets, space = trained.algorithm, trained.nets, trained.space

    def vector(raw: jax.Array) -> jax.Array:
        action = actions.restore(algorithm.act(nets, states.scale(raw), space))
        return action[:, 0] if scalar else action

    def item(raw: jax.Array) -> jax.Array:
        state = states.scale(raw)
        behaviour, shift = algorithm.propose(nets, state, space)
        scores = (shift if behaviour is None else behaviour + shift) @ keys.T
        if (count := min(algorithm.candidates, len(keys))) == 1:
            return scores.argmax(1)
        best = jax.lax.top_k(scores, count)[1]
        values = algorithm.value(nets, state[:, None], space.vectors[best], space)
        return jnp.take_along_axis(best, values.argmax(1)[:, None], 1)[:, 0]

    if has_items := algorithm.shape.has_items:
        keys = np.asarray(item_keys(space.vectors, space.popularity[0]))
    model = to_onnx(
        item if has_items else vector,
        [("rows", algorithm.shape.state)],
        model_name="policy",
        opset=_OPSET,
        input_names=["states"],
        output_names=["items" if has_items else "actions"],
    )
    if has_items:  # JAX's indices have 32 bits, and those of `act` have 64
        model.graph.node.append(
            helper.make_node("Cast", ["items"], ["actions"], to=TensorProto.INT64)
        )
        wide = helper.make_tensor_value_info("actions", TensorProto.INT64, ["rows"])
        model.graph.output[0].CopyFrom(wide)
    model.ir_version = _IR_VERSION
    checker.check_model(model)
    return model
