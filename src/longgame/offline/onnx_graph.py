"""JAX functions of a batch, as ONNX nodes. Only the operations that acting uses are known."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal
from onnx import ModelProto, checker, helper, numpy_helper

_OPSET, _IR_VERSION = 18, 8
_ROWS = 999_999_937  # stands for any number; with a symbolic size, JAX would slice by gathering
_SAME = {
    "add": "Add",
    "copy": "Identity",
    "div": "Div",
    "eq": "Equal",
    "max": "Max",
    "min": "Min",
    "mul": "Mul",
    "neg": "Neg",
    "stop_gradient": "Identity",
    "sub": "Sub",
    "tanh": "Tanh",
}


class Graph:
    """Values are known by name. The one input, "states", has any number of rows."""

    def __init__(self, state_size: int) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._names, self._state_size = (f"v{number}" for number in count()), state_size
        self._rows = self.node("Shape", "states", end=1)

    def node(self, operation: str, *inputs: Any, output: int = 0, **attributes: Any) -> str:
        """An input is a name or a constant. `output` says which of the node's outputs is wanted."""
        outputs = [next(self._names) for _ in range(output + 1)]
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self._nodes.append(helper.make_node(operation, names, outputs, **attributes))
        return outputs[output]

    def call(self, function: Callable, *inputs: tuple[str, Sequence[int]]) -> str:
        """Apply `function` to float inputs, each a name and its shape after the rows."""
        traced = jax.make_jaxpr(function)(
            *(jax.ShapeDtypeStruct((_ROWS, *shape), np.float32) for _, shape in inputs)
        )
        return self._inline(traced.jaxpr, traced.consts, [name for name, _ in inputs])[0]

    def finish(self, result: str, dtype: Any, shape: Sequence[int]) -> ModelProto:
        def port(name: str, dtype: Any, shape: Sequence[int]) -> Any:
            return helper.make_tensor_value_info(name, _type(dtype), ["rows", *shape])

        nodes = [*self._nodes, helper.make_node("Identity", [result], ["actions"])]
        ports = [port("states", np.float32, [self._state_size])], [port("actions", dtype, shape)]
        model = helper.make_model(
            helper.make_graph(nodes, "policy", *ports, self._constants),
            producer_name="longgame",
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
        )
        checker.check_model(model, full_check=True)
        return model

    def _constant(self, value: Any) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value), next(self._names)))
        return self._constants[-1].name

    def _inline(self, jaxpr: Jaxpr, constants: Sequence[Any], inputs: Sequence[str]) -> list[str]:
        known = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *inputs), strict=True))

        def read(variable: Any) -> str:
            value = variable.val if isinstance(variable, Literal) else known[variable]
            if not isinstance(value, str):
                value = self._constant(np.asarray(value, variable.aval.dtype))
            return value

        for step in jaxpr.eqns:
            arguments = [read(variable) for variable in step.invars]
            if inner := step.params.get("jaxpr") or step.params.get("call_jaxpr"):
                results = self._inline(inner.jaxpr, inner.consts, arguments)
            else:
                results = [self._translate(step, *arguments)]
            known.update(zip(step.outvars, results, strict=True))
        return [read(variable) for variable in jaxpr.outvars]

    def _translate(self, step: Any, x: str, *more: str) -> str:
        node, given, result = self.node, step.params, step.outvars[0].aval
        last_with_first = ((result.ndim - 1,), (0,)), ((), ())
        match step.primitive.name:
            case name if name in _SAME:
                return node(_SAME[name], x, *more)
            case "dot_general" if given["dimension_numbers"] == last_with_first:
                return node("MatMul", x, *more)
            case "square":
                return node("Mul", x, x)
            case "rsqrt":
                return node("Reciprocal", node("Sqrt", x))
            case "convert_element_type":
                return node("Cast", x, to=_type(result.dtype))
            case "concatenate":
                return node("Concat", x, *more, axis=given["dimension"])
            case "stack":
                parts = [node("Unsqueeze", each, _axes([given["axis"]])) for each in (x, *more)]
                return node("Concat", *parts, axis=given["axis"])
            case "reduce_sum":
                return node("ReduceSum", x, _axes(given["axes"]), keepdims=0)
            case "argmax":
                best = node("ArgMax", x, axis=given["axes"][0], keepdims=0)
                return node("Cast", best, to=_type(result.dtype))
            case "squeeze":
                return node("Squeeze", x, _axes(given["dimensions"]))
            case "slice" if not any(stride != 1 for stride in given["strides"] or ()):
                return node(
                    "Slice", x, *map(self._sizes, (given["start_indices"], given["limit_indices"]))
                )
            case "broadcast_in_dim":
                if new := sorted(set(range(result.ndim)) - set(given["broadcast_dimensions"])):
                    x = node("Unsqueeze", x, _axes(new))
                return node("Expand", x, self._sizes(result.shape))
        raise NotImplementedError(f"{step} has no translation to ONNX.")

    def _sizes(self, sizes: Sequence[Any]) -> str:
        parts = [self._rows if size == _ROWS else _axes([int(size)]) for size in sizes]
        return self.node("Concat", *parts, axis=0)


def _axes(values: Sequence[int]) -> np.ndarray:
    return np.array(values, np.int64)


def _type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
