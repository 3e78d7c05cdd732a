"""Transitions to and from Minari's episodes."""

import json
import warnings
from typing import Any

import minari
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Space, Tuple, flatten
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from longgame.core.errors import InputError, StorageError
from longgame.core.transitions import Transitions

_INFOS = "user", "propensity", "discount"
_KEY = "longgame"  # in the metadata


def read(source: "str | minari.MinariDataset", item_vectors: Any) -> Transitions:
    try:
        dataset = minari.load_dataset(source) if isinstance(source, str) else source
    except (FileNotFoundError, ValueError) as error:
        raise StorageError(f"Cannot open the Minari dataset {source!r}: {error}") from error
    own, actions = dataset.storage.metadata.get(_KEY, {}), dataset.action_space
    if not isinstance(actions, Box | Discrete):
        raise InputError(f"The dataset's actions must be Box or Discrete, not {actions}.")
    stored = MinariStorage.read_raw_metadata(dataset.spec.data_path)
    observations = dataset.observation_space
    if "observation_space" in stored:
        observations = _in_stored_order(observations, json.loads(stored["observation_space"]))
    episodes = [
        _columns(episode, observations, actions, own.get("infos", ()))
        for episode in dataset.iterate_episodes()
    ]
    if not episodes:
        raise InputError("The Minari dataset has no episodes.")
    columns: dict[str, Any] = {
        name: np.concatenate([episode[name] for episode in episodes]) for name in episodes[0]
    }
    if "user" in columns:
        columns["user"] = np.array(own["users"])[columns["user"]]
    if isinstance(actions, Discrete) and item_vectors is None:
        item_vectors = own.get("item_vectors") or np.eye(actions.n)
    return Transitions(**columns, item_vectors=item_vectors, slow_dims=own.get("slow_dims"))


def _in_stored_order(space: Any, stored: dict[str, Any]) -> Space:
    """Minari sorts a Dict's keys on loading, but the environment flattens them in its own order."""
    if isinstance(space, Dict):
        parts = stored["subspaces"].items()
        return Dict([(key, _in_stored_order(space[key], part)) for key, part in parts])
    if isinstance(space, Tuple):
        return Tuple(list(map(_in_stored_order, space, stored["subspaces"])))
    return space


def _columns(episode: Any, observations: Space, actions: Space, infos: Any) -> dict[str, Any]:
    states = _rows(observations, episode.observations)
    action = episode.actions - getattr(actions, "start", 0)
    truncated = np.array(episode.truncations, bool)
    truncated[-1] |= not episode.terminations[-1]
    return {
        "state": states[:-1],
        "action": action.reshape(len(action), -1) if action.ndim > 2 else action,
        "reward": episode.rewards,
        "next_state": states[1:],
        "terminated": episode.terminations,
        "truncated": truncated,
        **{name: episode.infos[name][1:] for name in infos},
    }


def _rows(space: Any, values: Any) -> np.ndarray:
    """Each step's observation, flattened as Gymnasium does. Minari keeps each part by itself."""
    if isinstance(space, Box):
        return values.reshape(len(values), -1)
    if isinstance(values, dict):
        return np.hstack([_rows(part, values[name]) for name, part in space.items()])
    if isinstance(values, tuple):
        return np.hstack([_rows(*pair) for pair in zip(space, values, strict=True)])
    return np.array([flatten(space, value) for value in values])


def write(data: Transitions, dataset_id: str) -> minari.MinariDataset:
    infos = {name: column for name in _INFOS if (column := getattr(data, name)) is not None}
    own = {"infos": list(infos), "slow_dims": data.slow_dims}
    if data.user is not None:
        users, infos["user"] = np.unique(data.user, return_inverse=True)
        own["users"] = users.tolist()
    actions: Space = Box(-np.inf, np.inf, data.action.shape[1:])
    if data.item_vectors is not None:
        actions, own["item_vectors"] = Discrete(len(data.item_vectors)), data.item_vectors.tolist()

    ends = data.terminated | data.truncated
    ends |= np.append((data.next_state[:-1] != data.state[1:]).any(axis=1), True)
    if data.user is not None:
        ends[:-1] |= data.user[1:] != data.user[:-1]
    truncated = data.truncated | (ends & ~data.terminated)
    episodes = [
        EpisodeBuffer(
            observations=np.vstack([data.state[rows], data.next_state[rows[-1]]]),
            actions=data.action[rows],
            rewards=data.reward[rows],
            terminations=data.terminated[rows],
            truncations=truncated[rows],
            # Minari's first info is the reset's.
            infos={name: column[np.r_[rows[0], rows]] for name, column in infos.items()},
        )
        for rows in np.split(np.arange(len(data)), np.flatnonzero(ends)[:-1] + 1)
    ]
    states = Box(-np.inf, np.inf, data.state.shape[1:], data.state.dtype.type)
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # it asks for authors
            dataset = minari.create_dataset_from_buffers(
                dataset_id, episodes, observation_space=states, action_space=actions
            )
    except (ValueError, TypeError, OSError) as error:
        raise StorageError(
            f"Cannot write the Minari dataset {dataset_id!r} (a new id such as 'shop/feed-v0'): "
            f"{error}"
        ) from error
    dataset.storage.update_metadata({_KEY: own})
    return dataset
