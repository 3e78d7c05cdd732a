"""`fit`: an event log in, a model out."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from longgame.core.errors import InputError
from longgame.core.stages import logger
from longgame.data.event_log import EventLog
from longgame.data.read import read_log
from longgame.data.side_tables import read_side_table
from longgame.io.sources import Source
from longgame.model.judging import judge_period
from longgame.model.learn import example_users, train_ranker, up_to_date
from longgame.model.logged_period import held_out_period
from longgame.model.model import Model
from longgame.model.prepare import SideTables, prepare
from longgame.model.resource_checks import require_room_to_fit
from longgame.model.run_folder import claimed
from longgame.model.settings import FitSettings
from longgame.offline.loop import Callback
from longgame.value.rewards import RewardFunction


def fit(
    log: EventLog | Source,
    *,
    algorithm: str = "resact",
    reward: str | RewardFunction = "both",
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
    """Learn a policy for long-term engagement, and judge it on the end of the log.

    `reward` is "return", "length", "both", "feedback", or a function from a Polars frame of
    sessions (events, minutes, feedback, hours_to_return, left) to a number for each. `items` and
    `users` are tables of an id, perhaps a title, and features; `item_vectors` is a table of an id
    and numbers, to use in place of learnt vectors. With `out`, the model is saved there, and the
    same call continues an interrupted run. `ray` is the address of a Ray cluster to prepare the log
    on. `settings` are `seed`, `steps`, `gamma` and the rest of those in docs/settings.md.
    """
    function = reward if callable(reward) else None
    checked = FitSettings.of(
        algorithm, preset, settings | {"reward": "custom" if function else reward}
    )
    with claimed(out) as folder:
        events = read_log(log, ray=ray)
        require_room_to_fit(events, checked.log, folder)
        tables = read_tables(events, items, users, item_vectors, item_id_column, user_id_column)
        logger.info("Working out rewards, item vectors and item effects")
        prepared = prepare(events, checked.log, checked.training.gamma, tables, function, ray)
        ranker = train_ranker(prepared, checked, checkpoints=folder, callback=callback)
        logger.info("Judging the policy on the held-out period")
        fitted = up_to_date(events, prepared, ranker, checked, tables)
        # Judged as it stood at the end of training, when it knew nothing of the held-out events.
        period = held_out_period(events, prepared)
        findings = judge_period(replace(fitted, ranker=ranker), period, reward_function=function)
        report = {**findings.to_dict(), **fitted.report, "examples": example_users(fitted)}
        model = Model(replace(fitted, report=report))
        if folder:
            model._write(folder)
    return model


def read_tables(
    log: EventLog,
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
        table = read_side_table(
            source,
            role,
            id_column=item_id_column if role == "item" else user_id_column,
            log_column=getattr(log.columns, role),
            encoding=encoding or "utf-8",
        )
        logged = log.item_ids if role == "item" else log.user_ids
        if not table["id"].is_in(logged.implode()).any():
            raise InputError(
                f"No id in the {role} table (such as {table['id'][0]!r}) is in the log (such as "
                f"{logged[0]!r}). Check the table, or name its ids with --{role}-id-column."
            )
        return table

    return SideTables(read(items, "item"), read(users, "user"), read(item_vectors, "item"))
