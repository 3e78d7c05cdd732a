"""The experiment's definition. It lives in the store, so that every process serves the same one.

An experiment has one seed, and a phase for each share that it has held out. A share of 0 ends it,
and the next share above 0 starts another.
"""

from typing import NamedTuple

import sqlalchemy as sa

from longgame.core.errors import InputError
from longgame.core.stages import logger
from longgame.live.assignment import is_held_out
from longgame.live.settings import Declaration
from longgame.live.store import schema
from longgame.live.store.schema import Phase, decisions, experiments, take_positions

_MOST_OLD_PHASES = 100  # two replicas with different shares made one at every request
_DECISIONS_TO_CHECK = 200


class Definition(NamedTuple):
    """One experiment. `seed` is None if it began under format 1 and has not been served since."""

    number: int
    seed: int | None
    declaration: Declaration
    revisions: int
    phases: list[Phase]

    @property
    def holdout(self) -> float:
        return self.phases[-1].holdout


def read_definitions(connection: sa.Connection, version: int = 2) -> list[Definition]:
    """Oldest first."""
    if version == 1:
        phases = phases_of_format_1(connection)
        rows = [(number, None, None, 0) for number in sorted({p.experiment for p in phases})]
    else:
        # Phases first: an experiment that opens between the two is then left out whole.
        phases = [
            Phase(*row) for row in connection.execute(schema.phases.select().order_by("number"))
        ]
        rows = list(connection.execute(experiments.select().order_by("number")))  # type: ignore[arg-type]
    return [
        Definition(
            number,
            None if seed is None else int(seed),
            Declaration.model_validate_json(declared or "{}"),
            revisions,
            own,
        )
        for number, seed, declared, revisions in rows
        if (own := [phase for phase in phases if phase.experiment == number])
    ]


def settle(
    connection: sa.Connection, holdout: float | None, seed: int | None, declared: Declaration
) -> None:
    """Reconcile a starting process's settings with the store. None takes the store's own."""
    latest = next(reversed(read_definitions(connection)), None)
    running = latest if latest and latest.holdout > 0 else None
    share = holdout if holdout is not None else running.holdout if running else 0.0
    if share == 0:
        if declared.is_given:
            raise InputError("A main metric or a guardrail needs an experiment. Give --holdout.")
        if running:
            _open_phase(connection, running.number, 0.0)
        return
    if running and running.seed is None:
        running = _with_seed(connection, running, seed or 0)
    if running and seed not in (None, running.seed):
        raise InputError(
            f"The store's experiment has the seed {running.seed}, and {seed} would hold out other "
            "users. Leave --seed out, or first end the experiment by serving with --holdout 0."
        )
    text = declared.model_dump_json() if declared.is_given else None
    if running is None:
        number = latest.number + 1 if latest else 1
        row = {"number": number, "seed": str(seed or 0), "declaration": text, "revisions": 0}
        connection.execute(experiments.insert(), row)
        _open_phase(connection, number, share)
        return
    if share != running.holdout:
        _open_phase(connection, running.number, share)
    if text and declared != running.declaration:
        revisions = running.revisions + running.declaration.is_given
        _update(connection, running, declaration=text, revisions=revisions)


def phases_of_format_1(connection: sa.Connection) -> list[Phase]:
    """That format kept only each decision's share, so a phase is a run of equal shares."""
    old = sa.table("longgame_decisions", *map(sa.column, ("position", "holdout", "arm")))
    before = sa.func.lag(old.c.holdout).over(order_by=old.c.position).label("before")
    runs = sa.select(old.c.position, old.c.holdout, before).where(old.c.arm != "shadow").subquery()
    changes = (
        sa.select(runs.c.position, runs.c.holdout)
        .where(runs.c.holdout != sa.func.coalesce(runs.c.before, 0))
        .order_by(runs.c.position.desc())
        .limit(_MOST_OLD_PHASES)
    )
    phases: list[Phase] = []
    for position, share in reversed(connection.execute(changes).all()):
        if phases or share > 0:
            experiment = phases[-1].experiment + (phases[-1].holdout == 0) if phases else 1
            phases.append(Phase(len(phases) + 1, experiment, share, position))
    return phases


def _with_seed(connection: sa.Connection, running: Definition, seed: int) -> Definition | None:
    """The experiment goes on if this seed explains the arms that it has served, and else ends."""
    served = connection.execute(
        sa.select(decisions.c.user_id, decisions.c.arm)
        .where(decisions.c.serial >= running.phases[-1].position, decisions.c.arm != "shadow")
        .order_by(decisions.c.serial.desc())
        .limit(_DECISIONS_TO_CHECK)
    ).all()
    agree = [is_held_out(user, running.holdout, seed) == (arm == "holdout") for user, arm in served]
    if sum(agree) >= 0.98 * len(agree):  # an id that was respelt may have changed its arm
        _update(connection, running, seed=str(seed))
        take_positions(connection, 1, "phases")  # so that every process reads it
        return running._replace(seed=seed)
    logger.warning("The seed %s holds out other users than before: a new experiment starts.", seed)
    _open_phase(connection, running.number, 0.0)
    return None


def _update(connection: sa.Connection, experiment: Definition, **values: object) -> None:
    connection.execute(experiments.update().filter_by(number=experiment.number).values(values))


def _open_phase(connection: sa.Connection, experiment: int, holdout: float) -> None:
    number = (connection.scalar(sa.func.max(schema.phases.c.number)) or 0) + 1
    phase = Phase(number, experiment, holdout, take_positions(connection, 1, "phases"))
    connection.execute(schema.phases.insert(), phase._asdict())
