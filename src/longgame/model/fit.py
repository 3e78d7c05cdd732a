"""`fit`: an event log in, a model out."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from longgame.core.errors import InputError
from longgame.data.event_log import EventLog
from longgame.data.read import read_log
from longgame.data.reading.options import ReadOptions
from longgame.data.shards import ShardedLog, in_shards
from longgame.data.side_tables import read_side_table
from longgame.io.sources import Source
from longgame.model.fitting.learn import judged_model, lay_groundwork, scorer_of
from longgame.model.fitting.other_shards import OtherShards
from longgame.model.fitting.prepare import SideTables
from longgame.model.fitting.resource_checks import disk_for_shards, require_room_to_fit
from longgame.model.model import Model
from longgame.model.run_folder import SHARDS, claimed
from longgame.model.saving import read_model
from longgame.model.settings import FitSettings
from longgame.offline.loop import Callback
from longgame.value.rewards import RewardFunction

_READING = inspect.signature(read_log).parameters.keys() - {"source", "ray"}


def fit(
    log: EventLog | Source,
    *,
    algorithm: str = "resact",
    reward: str | Mapping[str, float] | RewardFunction = "both",
    preset: str | None = None,
    items: Source | None = None,
    users: Source | None = None,
    item_vectors: Source | None = None,
    item_id_column: str | None = None,
    user_id_column: str | None = None,
    out: str | Path | None = None,
    callback: Callback | None = None,
    ray: str | None = None,
    **settings: Any,
) -> Model:
    """Learn what is relevant and what brings users back, choose a step, and judge it.

    Args:
        log: An `EventLog`, or anything that `read_log` takes. A large log that has not been read
            yet is split into shards on disk, so it need not fit in memory.
        algorithm: The actor and critic: "resact", or a baseline such as "iql".
        reward: "return", "length", "both", "feedback" or a metric's name; weights on several,
            such as `{"return": 0.7, "revenue": 0.3}`; or a function from a Polars frame of sessions
            (events, minutes, feedback, hours_to_return, left) to a number for each.
        preset: "paper" gives ResAct as it was published.
        items: A table of item ids, with titles or features.
        users: A table of user ids and features.
        item_vectors: A table of item ids and numbers, to use in place of learnt embeddings.
        item_id_column: The id column of the item tables, if it is not found.
        user_id_column: The same for the user table.
        out: A folder to save the model in. The same call then continues an interrupted run.
        callback: Told of the progress of each phase of training.
        ray: The address of a Ray cluster to share the work on the log.
        **settings: `seed`, `steps`, `floors` and the rest of those in docs/settings.md. The
            keywords of `read_log`, such as `user_column` and `since`, say how to read the log.

    Returns:
        The model. Its `report` has the verdict.
    """
    tables = partial(
        read_tables,
        items=items,
        users=users,
        item_vectors=item_vectors,
        item_id_column=item_id_column,
        user_id_column=user_id_column,
    )
    shared: dict[str, Any] = {"algorithm": algorithm, "reward": reward, "preset": preset}
    return fit_with(log, tables, out, callback, ray, **shared, **settings)


def fit_with(
    log: EventLog | Source,
    tables: Callable[[ShardedLog], SideTables],
    out: str | Path | None,
    callback: Callback | None,
    ray: str | None,
    /,
    algorithm: str = "resact",
    reward: str | Mapping[str, float] | RewardFunction = "both",
    preset: str | None = None,
    **settings: Any,
) -> Model:
    """`fit`, with the side tables read by a function of the caller's."""
    function = reward if callable(reward) else None
    reading = {name: settings.pop(name) for name in _READING & settings.keys()}
    checked = FitSettings.of(
        algorithm, preset, settings | {"reward": "custom" if function else reward}
    )
    with claimed(out) as folder, _sharded(log, reading, checked, folder, ray) as whole:
        side = tables(whole)
        require_room_to_fit(whole.sample, checked.log, folder)
        others = OtherShards(whole, side.users)
        ground = lay_groundwork(
            whole.sample,
            checked,
            side,
            function,
            folder=folder,
            callback=callback,
            ray=ray,
            others=others,
        )
        fitted = judged_model(ground, scorer_of(ground, checked, folder, callback), checked)
        del ground
        model = Model(others.completed(fitted))
        if folder:
            model._write(folder)
            if whole.others:  # so that it lets go of the scratch files
                model = Model(read_model(folder))
    return model


def _sharded(
    log: EventLog | Source,
    reading: Mapping[str, Any],
    settings: FitSettings,
    folder: Path | None,
    ray: str | None,
) -> AbstractContextManager[ShardedLog]:
    if not isinstance(log, EventLog):
        place, disk = folder and folder / SHARDS, disk_for_shards(folder is not None)
        return in_shards(log, ReadOptions.of(reading), settings.log.shard_events, place, ray, disk)
    if reading:
        raise InputError(f"The log has been read already. Give {min(reading)}= to read_log.")
    return nullcontext(ShardedLog.of(log))


def read_tables(
    log: EventLog | ShardedLog,
    items: Source | None,
    users: Source | None,
    item_vectors: Source | None,
    item_id_column: str | None = None,
    user_id_column: str | None = None,
    encoding: str | None = None,
) -> SideTables:
    def read(source: Source | None, role: Any) -> pl.DataFrame | None:
        if source is None:
            return None
        return read_side_table(
            source,
            role,
            id_column=item_id_column if role == "item" else user_id_column,
            log_column=getattr(log.columns, role),
            encoding=encoding or "utf-8",
            logged_ids=log.item_ids if role == "item" else log.user_ids,
        )

    return SideTables(read(items, "item"), read(users, "user"), read(item_vectors, "item"))
