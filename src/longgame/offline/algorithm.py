"""The contract between the training loop and a method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import BeforeValidator, Field

from longgame.core.settings import Settings
from longgame.offline.data import Actions, Batch, Queries, Shape, Space, States, Values

Metrics = dict[str, jax.Array]
Loss = tuple[jax.Array, Metrics]
Widths = Annotated[
    tuple[Annotated[int, Field(ge=1, le=8192)], ...],
    Field(min_length=1, max_length=16),
    BeforeValidator(lambda value: (value, value) if isinstance(value, int) else value),
]


class TrainSettings(Settings):
    """What every method has. Each adds its own."""

    gamma: float = Field(0.9, ge=0, le=1)
    steps: int = Field(16_000, ge=1, le=10**9)
    seed: int = Field(0, ge=0, lt=2**32)
    hidden: Widths = (128, 128)
    batch_size: int = Field(256, ge=1, le=65_536)
    actor_learning_rate: float = Field(1e-3, gt=0)
    critic_learning_rate: float = Field(1e-3, gt=0)
    final_learning_rate: float = Field(0.05, ge=0, le=1)  # as a share of the first
    actor_weight_decay: float = Field(0.0, ge=0)
    critic_weight_decay: float = Field(0.0, ge=0)
    tau: float = Field(0.01, gt=0, le=1)
    actor_every: int = Field(1, ge=1, le=10)
    layer_norm: bool = False
    standardise_actions: bool = True


class Nets(NamedTuple):
    actor: Any
    critic: Any = None


class Proposal(NamedTuple):
    """Scores over a catalogue, as queries to multiply with the items' keys."""

    behaviour: Queries | None  # the logits of the logged behaviour, if the method models it
    shift: Queries  # what the method adds to them


OwnSettings = TypeVar("OwnSettings", bound=TrainSettings)


@dataclass(frozen=True)
class Algorithm(ABC, Generic[OwnSettings]):
    """A method is two losses and a way to act. It holds no arrays, so it keys the compiled code."""

    settings: OwnSettings
    shape: Shape
    Settings: ClassVar[type[TrainSettings]]

    @abstractmethod
    def init(self, random: np.random.Generator) -> Nets: ...

    @abstractmethod
    def actor_loss(self, nets: Nets, batch: Batch, space: Space, key: jax.Array) -> Loss: ...

    def critic_loss(
        self, nets: Nets, targets: Nets, batch: Batch, space: Space, key: jax.Array
    ) -> Loss:
        """Only called where `init` made a critic. The metrics include the mean value, "q"."""
        raise NotImplementedError

    @abstractmethod
    def act(self, nets: Nets, state: States, space: Space) -> Actions: ...

    def propose(self, nets: Nets, state: States, space: Space) -> Proposal:
        """Score items by nearness to the action: a·v − ‖v‖²/2 is −‖a − v‖²/2 plus a constant."""
        action = self.act(nets, state, space)
        weights = np.array([0] * self.shape.popularities + [1], np.float32)
        rest = jnp.broadcast_to(weights, (*action.shape[:-1], len(weights)))
        return Proposal(None, jnp.concatenate([action, rest], -1))

    def value(self, nets: Nets, state: States, action: Actions, space: Space) -> Values:
        """What orders the best `candidates` items, less the items' known effects."""
        raise NotImplementedError

    def shorter_steps(self, nets: Nets) -> dict[float, Nets]:
        """Policies between this one and the log, by their share of the way, for `train` to try."""
        return {}

    def selection_alone(self, nets: Nets) -> Nets | None:
        """The policy that only chooses among samples of the logged behaviour, if there is one."""
        return None

    @property
    def splits_data(self) -> bool:
        """Whether each quarter of a batch must always come from the same quarter of the rows."""
        return False

    @property
    def candidates(self) -> int:
        return 1

    @property
    def reconstructs_items(self) -> bool:
        """Whether `propose` gives the logged behaviour's logits, untouched by any reward."""
        return False


def td_loss(values: jax.Array, next_value: Values, batch: Batch) -> Loss:
    """Squared temporal-difference error of one or more critics, over the settled steps."""
    target = jax.lax.stop_gradient(batch.reward + batch.discount * next_value)
    loss = settled_mean((values - target) ** 2, batch)
    return loss, {"critic_loss": loss, "q": values.mean()}


def settled_mean(values: jax.Array, batch: Batch) -> jax.Array:
    return (values * batch.settled).mean() / jnp.maximum(batch.settled.mean(), 1e-3)
