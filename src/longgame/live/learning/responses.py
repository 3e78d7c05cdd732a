"""How users respond to each item at once, beyond what the log led one to expect.

This corrects relevance, and needs no value model. Feedback is far less noisy than returns and takes
no waiting, so each event is a unit of its own. It is what lifts a new item that people like, and
what ends the trial of one that they pass over, which would otherwise never leave evidence.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from longgame.live.catalogue import RARE_BELOW
from longgame.live.draws import noise_names
from longgame.live.store.schema import DecisionRecord
from longgame.live.traffic import Row
from longgame.model.fitted import Fitted

_LOGITS = 1.25  # of relevance, for one standard deviation of feedback
_FAMILIAR_SD, _UNFAMILIAR_SD = 0.15, 0.3  # priors, in standard deviations of feedback
_OUTLIER = 4.0
_LOG_SHRINKAGE, _LEVEL_SHRINKAGE = 10, 20  # events
_EXPECTED_TAKES = 3.0  # the evidence at which being passed over gets half of its say


class Responses(NamedTuple):
    """By the items' sorted `names`: a change in the logit of relevance, and its evidence."""

    names: np.ndarray
    lift: np.ndarray
    events: np.ndarray

    @classmethod
    def none(cls) -> "Responses":
        return cls(np.empty(0, np.int64), np.empty(0), np.empty(0))

    @classmethod
    def of(
        cls, fitted: Fitted, traffic: Sequence[Row], decisions: Sequence[DecisionRecord]
    ) -> "Responses":
        """`decisions` are those whose users have done something since, and so were there."""
        rated = [row for row in traffic if row.feedback is not None]
        firsts = [(each.id, each.first_item) for each in decisions if each.first_item]
        ids = sorted({row.item for row in rated} | {item for _, item in firsts})
        numbers = {id: number for number, id in enumerate(ids)}
        log, codes = fitted.histories, fitted.scorer.catalogue.find(ids)
        size = len(fitted.scorer.catalogue) + 1  # the last stands for any unknown item
        logged = log.item_events(size)[codes]

        item = np.array([numbers[row.item] for row in rated], np.int64)
        feedback = np.array([row.feedback for row in rated], np.float64)
        if fitted.columns.feedback:
            pooled = fitted.encoder.pooled
            liking = log.item_totals(size, pooled.liking)[codes]
            usual, (centre, unit) = liking / (logged + _LOG_SHRINKAGE), pooled.feedback_scale
        else:
            usual, (centre, unit) = np.zeros(len(ids)), _own_scale(feedback)
        surprise = ((feedback - centre) / unit).clip(-_OUTLIER, _OUTLIER) - usual[item]
        surprise -= _level(surprise, item, np.array([row.place for row in rated], np.int64))
        events, is_rare = np.bincount(item, minlength=len(ids)), logged < RARE_BELOW
        prior = np.where(is_rare, _UNFAMILIAR_SD, _FAMILIAR_SD)
        lift = _LOGITS * np.bincount(item, surprise, len(ids)) / (events + prior**-2)

        if firsts and not fitted.columns.zero_is_passed_over:  # where feedback 0 has said it
            taken = {
                row.decision.id
                for row in traffic
                if row.decision and row.place == 1 and (row.received or (row.feedback or 0) > 0)
            }
            item = np.array([numbers[item] for _, item in firsts])
            takes = np.bincount(item, [id in taken for id, _ in firsts], len(ids))
            expected = np.bincount(item, minlength=len(ids)) * takes.sum() / len(firsts)
            uptake = (takes + _EXPECTED_TAKES) / (expected + _EXPECTED_TAKES)
            lift += is_rare * np.log(np.minimum(uptake, 1))
        order = np.argsort(names := noise_names(ids))
        return cls(names[order], lift[order], events[order].astype(np.float64))

    def at(self, names: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lifts of any items, and their standard deviations if they are unfamiliar."""
        if not len(self.names):
            return np.zeros(names.shape), np.full(names.shape, _LOGITS * _UNFAMILIAR_SD)
        rows = np.searchsorted(self.names, names).clip(max=len(self.names) - 1)
        is_known = self.names[rows] == names
        precision = self.events[rows] * is_known + _UNFAMILIAR_SD**-2
        return self.lift[rows] * is_known, _LOGITS * precision**-0.5


def _own_scale(feedback: np.ndarray) -> tuple[float, float]:
    """For a model that saw no feedback. A few huge values must not set it."""
    if not len(feedback):
        return 0.0, 1.0
    kept = feedback.clip(*np.quantile(feedback, [0.02, 0.98], method="nearest"))
    return (float(kept.mean()), float(kept.std())) if kept.std() > 1e-9 else (0.0, 1.0)


def _level(surprise: np.ndarray, item: np.ndarray, place: np.ndarray) -> np.ndarray:
    """The mean surprise of the other items at each event's place in a list."""
    cell = np.unique(item * (place.max(initial=0) + 1) + place, return_inverse=True)[1]
    total, count = (
        np.bincount(place, each)[place] - np.bincount(cell, each)[cell]
        for each in (surprise, np.ones(len(item)))
    )
    return total / (count + _LEVEL_SHRINKAGE)
