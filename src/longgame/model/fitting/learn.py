"""From a prepared log to a judged model: relevance, values, the policy, the step, the verdict."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from longgame.core.stages import logger
from longgame.data.event_log import EventLog
from longgame.data.timeline import Timeline
from longgame.evaluation.verdict import cannot_tell
from longgame.model.fitted import Fitted
from longgame.model.fitting.findings import assembled, described
from longgame.model.fitting.launch import Launch
from longgame.model.fitting.other_shards import OtherShards
from longgame.model.fitting.policy import critic_weight, train_policy, with_effects
from longgame.model.fitting.prepare import Prepared, SideTables, prepare
from longgame.model.fitting.strength import choose, priced, strengths_for
from longgame.model.fitting.trial import Trial
from longgame.model.fitting.values import ValueFit, fit_values
from longgame.model.run_folder import CHECKPOINTS
from longgame.model.settings import FitSettings
from longgame.model.verdict.logged_period import LoggedPeriod, held_out_users
from longgame.model.verdict.served_list import USUAL_GAMMA, Findings, judge_period
from longgame.model.verdict.step import Step
from longgame.offline.loop import Callback
from longgame.ranking.candidates import PAGE
from longgame.ranking.scorer import ValueScorer
from longgame.state.feature_context import FeatureContext
from longgame.state.relevance import Fit, fit_relevance
from longgame.value.positions import Positions
from longgame.value.rewards import RewardFunction

_CHOICES_FLOOR, _SLOTS_FLOOR = 0.9, 0.8
_LIST_EFFORT = (
    0.06  # the served list's estimate is a second opinion, and scores the whole catalogue
)


@dataclass(frozen=True, eq=False)
class Groundwork:
    """What every algorithm shares. `values` is a fit, or what the log lacks for one, or off."""

    events: EventLog
    tables: SideTables
    prepared: Prepared
    relevance: Fit
    log: FeatureContext  # with the sequence model that is served
    positions: Positions
    values: ValueFit | str | None

    def period(self, *folds: int) -> LoggedPeriod:
        return held_out_users(self.events, self.log, np.isin(self.prepared.fold, folds))


def lay_groundwork(
    events: EventLog,
    settings: FitSettings,
    tables: SideTables,
    function: RewardFunction | None = None,
    *,
    folder: Path | None = None,
    callback: Callback | None = None,
    ray: str | None = None,
    others: OtherShards | None = None,
    launch: Launch | None = None,
) -> Groundwork:
    prepared = prepare(events, settings.log, tables, function, launch)
    log = prepared.log
    logger.info("Learning what users have next")
    relevance = fit_relevance(
        log.timeline,
        prepared.split,
        n_items=len(prepared.catalogue),
        item_features=prepared.described,
        user_features=log.user_features,
        context=log.context,
        halves=prepared.fold % 2,
        steps=settings.training.steps,
        seed=settings.training.seed,
        checkpoint=folder and folder / CHECKPOINTS[1],
        callback=callback,
    )
    log = replace(log, encoder=replace(log.encoder, relevance=relevance.served))
    positions, values = Positions.of(log), None
    if settings.log.value_model:
        logger.info("Learning what brings users back")
        values = fit_values(prepared, log, positions.attention, settings, ray, others)
    return Groundwork(events, tables, prepared, relevance, log, positions, values)


def scorer_of(
    ground: Groundwork,
    settings: FitSettings,
    folder: Path | None = None,
    callback: Callback | None = None,
) -> ValueScorer:
    """With the policy trained on the even folds of users, and those folds' values alone."""
    prepared, values, value = ground.prepared, ground.values, None
    if isinstance(values, ValueFit):
        value = values.weighing(prepared.rule.weights, settings.training.gamma).half(0)
    catalogue = with_effects(prepared.catalogue, value)
    scorer = ValueScorer(ground.log.encoder, catalogue, prepared.repeats, ground.positions, value)
    if isinstance(values, str):
        return scorer
    logger.info("Training the actor and critic")
    checkpoint = folder and folder / CHECKPOINTS[0]
    policy = train_policy(prepared, ground.log, catalogue, settings, checkpoint, callback)
    weight = float(value is None and policy.nets.critic is not None)
    return replace(
        scorer, policy=policy, critic_weight=weight, departure=settings.log.departure or 0
    )


def judged_model(ground: Groundwork, half: ValueScorer, settings: FitSettings) -> Fitted:
    """`half` is what `scorer_of` gave."""
    logger.info("Choosing the step and judging it")
    prepared, given, split = ground.prepared, settings.log, ground.prepared.split
    floor = given.hit_rate_floor
    if floor is None:
        floor = _SLOTS_FLOOR if half.value is None else _CHOICES_FLOOR * prepared.is_chosen

    timeline = ground.log.timeline

    def trial(scorer: ValueScorer, start: int, stop: int, rows: np.ndarray | None = None) -> Trial:
        # Neighbours remember events, so hits are counted with a model that has not seen these.
        earlier = ground.relevance.tuned if start < split.test else ground.relevance.judged
        unseen = replace(ground.log.encoder, relevance=earlier)
        if rows is None:
            rows = np.flatnonzero((timeline.time >= start) & (timeline.time < max(stop, start + 1)))
        log = replace(ground.log, encoder=unseen)
        return Trial.of(prepared, log, replace(scorer, encoder=unseen), start, rows)

    step, chosen, scorer = None, None, half
    if isinstance(ground.values, ValueFit):
        fit = ground.values.weighing(prepared.rule.weights, settings.training.gamma)
        step, weight = _step(ground, fit, half, settings)
        scorer = replace(half, value=fit.model, critic_weight=weight)
        floors, gamma = given.floors or {}, settings.training.gamma
        # New users all get much the same list, so a floor can hold for the rest and not for them.
        groups = [None, _first_sessions(timeline)] if floors else [None]

        def trials(scorer: ValueScorer, step: Step) -> list[Trial]:
            long = replace(scorer, strength=step.strengths[-3])
            return [trial(long, split.validation, split.test, rows) for rows in groups]

        if floors:
            fit = priced(fit, step, trials(scorer, step), floors, gamma)
            step, weight = _step(ground, fit, half, settings)
            scorer = replace(half, value=fit.model, critic_weight=weight)
        step = replace(step, elsewhere=fit.elsewhere(step.strengths))
        validation, *newcomers = trials(scorer, step)
        is_plain = given.departure == 0 or settings.algorithm in ("imitation", "cvae")
        wanted = 0.0 if is_plain and given.strength is None else given.strength
        chosen = choose(step, fit.model, [validation, *newcomers], floor, floors, gamma, wanted)
        scorer = replace(scorer, strength=chosen.strength)
    else:
        is_open = given.departure is None and half.policy is not None
        validation = trial(replace(half, departure=PAGE) if is_open else half, *split[:2])
        if is_open:
            fitting = (n for n in range(PAGE, 0, -1) if validation.keeps_relevance(floor, 0, n))
            scorer = replace(half, departure=next(fitting, 0))
        scorer = replace(scorer, strength=given.strength or 0.0)
    temperature = given.temperature or validation.temperature(scorer.strength, scorer.departure)
    scorer = replace(scorer, temperature=temperature)

    fitted = assembled(ground.events, ground.tables, prepared, scorer, settings)
    on_half = replace(half, strength=scorer.strength, departure=scorer.departure)
    if half.value is not None and scorer.value is not None:
        on_half = replace(on_half, value=replace(half.value, weights=scorer.value.weights))
    findings = judge_period(
        replace(fitted, scorer=on_half),
        ground.period(1, 3),
        reward_function=prepared.function,
        effort=_LIST_EFFORT if step and given.departure is None else 4 * _LIST_EFFORT,
    )
    if isinstance(ground.values, str):
        findings = _unlearnt(findings, ground.values)
    elif step and chosen:
        stepped = step.findings(chosen.judged, findings, is_taken=chosen.strength > 0)
        is_stepped = given.departure is None and (chosen.strength or wanted != 0)
        findings = stepped if is_stepped else findings._replace(details=stepped.details)
    test = trial(scorer, split.test, split.end + 1)
    values = ground.values if isinstance(ground.values, ValueFit) else None
    facts = described(fitted, ground.events, prepared, ground.relevance.report, values, test, floor)
    report: dict[str, Any] = findings.to_dict() | facts
    hits = facts["hit_rate"]  # the sequence model that is served has seen the judged events
    report["guardrails"]["hit_rate"] = {"logged": hits["behaviour"], "policy": hits["served"]}
    report["step"] = _advised(findings, facts["step"], chosen and chosen._asdict())
    return replace(fitted, report=report)


def _first_sessions(timeline: Timeline) -> np.ndarray:
    first = np.searchsorted(timeline.user, timeline.user)
    return np.flatnonzero(timeline.session == timeline.session[first])


def _step(
    ground: Groundwork, fit: ValueFit, half: ValueScorer, settings: FitSettings
) -> tuple[Step, float]:
    """The step to judge, and the weight that the critic has in it."""
    values, item_values, inflation = fit.cross_fitted()
    # The critic knows only the reward, so it could undo what a floor is held by. And it has seen
    # one shard, so it is not judged on the rest.
    heard = replace(half, policy=None) if settings.log.floors or fit.shards else half
    weight, added = critic_weight(heard, ground.log, fit, values)
    step = Step(
        period=ground.period(*range(len(fit.without_fold))),
        choices=fit.choices,
        residuals=fit.residuals,
        values=values + added,
        item_values=item_values,
        reward=ground.prepared.outcomes.reward,
        rule=fit.model.rule,
        gamma=settings.training.gamma or USUAL_GAMMA,
        strengths=strengths_for(values, settings.log.strength),
        is_chosen=ground.prepared.is_chosen,
        inflation=inflation,
    )
    launch = ground.prepared.launch
    return launch.judging(step) if launch else step, weight


def _unlearnt(findings: Findings, missing: str) -> Findings:
    remedy = "Lists are in the order of relevance. Fit again on a longer log, with more users."
    old = findings.evaluation
    kept = {name: getattr(old, name) for name in ("users", "decisions", "guardrails", "notes")}
    return findings._replace(evaluation=cannot_tell("too few users", missing, remedy, **kept))


def _advised(
    findings: Findings, step: dict[str, Any], chosen: dict[str, Any] | None
) -> dict[str, Any]:
    """The report's part on the step, with what to do about it."""
    found = findings.evaluation
    is_changed = bool(step["strength"] or step["policy_slots"])
    advice = "Do not ship a step yet. Lists stay in the order of relevance."
    if chosen and chosen["held_back"]:
        advice += " A longer step would gain, and the floors rule it out."
    if is_changed:
        advice = _on_a_step(found.verdict, findings.details, step["log_kind"] == "choices")
    details = findings.details.get("step", {})
    return step | details | {"advice": advice, "curve": chosen["curve"] if chosen else []}


def _on_a_step(verdict: str, details: dict[str, Any], is_chosen: bool) -> str:
    if verdict != "better":
        return "The log does not vouch for this step. Ship it only to a small test."
    if is_chosen or details.get("step", {}).get("confounding", {}).get("is_fragile"):
        return "Ship this step only to a small test. Its gain may come from a hidden cause."
    if details.get("served_list", {}).get("verdict") == "worse":
        return (
            "Ship this step to a test on top of your own ranker's scores. The list that Longgame "
            "makes without them looks worse than what you show now."
        )
    return "Ship this step to a test."
