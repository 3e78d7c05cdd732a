"""The fitted recommender, as users meet it."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import tomli_w

from longgame.core.atomic import replacing
from longgame.core.errors import InputError
from longgame.io.sources import Source
from longgame.model.batch_recommend import batch_recommend
from longgame.model.effects import Z, effects, value_model
from longgame.model.fitted import Fitted
from longgame.model.requests import query_of, state_of, user_code
from longgame.model.run_folder import MODEL, claimed
from longgame.model.saving import read_model, write_model
from longgame.offline.policy import Policy, load_policy
from longgame.ranking.candidates import Query
from longgame.ranking.pipeline import rank_together, require_pins, uncertainty
from longgame.ranking.rules import ItemCodes


@dataclass(frozen=True)
class Recommendation:
    """One entry of a list.

    Attributes:
        item: Its id.
        score: Relevance + strength × value. Scores order one list, and mean nothing across lists.
        title: From the item table, if there is one.
        value: What showing it is worth in the long term, in the reward's units, against a typical
            logged item. None if the model has no values.
        uncertainty: The standard deviation of `value`.
        probability: In a sampled list, that of this item at this place, given those above it.
    """

    item: str
    score: float
    title: str | None = None
    value: float | None = None
    uncertainty: float | None = None
    probability: float | None = None


class Model:
    """Made by `fit` or `load`. It needs no log to serve, and no call changes it."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    def __repr__(self) -> str:
        users, items = len(self._fitted.histories.user_ids), len(self._fitted.scorer.catalogue)
        return f"Model({self._fitted.settings['algorithm']}, {users:,} users, {items:,} items)"

    @property
    def settings(self) -> dict[str, Any]:
        """Those that the model was fitted with."""
        return dict(self._fitted.settings)

    @property
    def report(self) -> dict[str, Any]:
        """What fitting measured: the contents of report.json."""
        return json.loads(json.dumps({**self._fitted.report, "settings": self._fitted.settings}))

    def knows(self, user: str) -> bool:
        """Whether the model has this user's history or features.

        Args:
            user: The user's id.

        Returns:
            False for a user whom `recommend` treats as new.
        """
        return user_code(self._fitted, user) >= 0

    def recommend(
        self,
        user: str,
        k: int = 10,
        *,
        new_events: Source | None = None,
        candidates: Any = None,
        exclude: Iterable[str] | None = None,
        context: Mapping[str, Any] | None = None,
        user_features: Mapping[str, Any] | None = None,
        at: datetime | float | str | None = None,
        strength: float | None = None,
        seed: int | None = None,
        temperature: float | None = None,
        max_shift: int | None = None,
        max_per: Mapping[str, int] | None = None,
        where: Mapping[str, Any] | None = None,
        pin: Mapping[str, int] | None = None,
        exclude_seen: bool = False,
    ) -> list[Recommendation]:
        """The best items for a user, known or not.

        Args:
            user: The user's id.
            k: The length of the list. It is shorter if the rules leave fewer items.
            new_events: What the user did since the log ended, in the log's own columns.
            candidates: The only items to rank. With scores (a mapping, pairs, or a frame of item
                and score), those take the place of the model's relevance. With ids alone, items
                that the user should not see again go last.
            exclude: Items never to show.
            context: The request's features, by column name.
            user_features: The user's, by column name.
            at: The request's time. By default it follows straight on from `new_events`, or
                without them opens a new session.
            strength: The weight of value against relevance. By default the one that `fit` chose;
                0 gives the order of relevance.
            seed: A number samples the list, and gives each entry its probability.
            temperature: For a sampled list. By default the one that `fit` chose.
            max_shift: How many places an item may move from the list at strength 0.
            max_per: The most items with any one value of a column, such as `{"genre": 2}`.
            where: The values that a column must have one of, such as `{"genre": ["drama"]}`.
            pin: Items and their positions, counted from 1.
            exclude_seen: Leave out every item in the user's history.

        Returns:
            The list, best first.
        """
        scorer = self._fitted.scorer
        codes = ItemCodes(scorer.catalogue)
        query = query_of(
            codes,
            k,
            candidates=candidates,
            strength=strength,
            seed=seed,
            temperature=temperature,
            exclude=exclude,
            exclude_seen=exclude_seen,
            where=where,
            max_per=max_per,
            pin=pin,
            max_shift=max_shift,
        )
        state = state_of(self._fitted, user, new_events, context, user_features, at)
        require_pins(codes, state, query)
        ranked = rank_together(scorer, state, query)
        items, scores, values, probability = (column[0] for column in ranked.ranking)
        ids, sds = codes.ids(items[items >= 0]), uncertainty(scorer, ranked)
        none = [None] * len(ids)
        columns = (
            scores.tolist(),
            map(self._fitted.titles.get, ids),
            *((none, none) if sds is None else (values.tolist(), sds[0].tolist())),
            none if seed is None else probability.tolist(),
        )
        return list(map(Recommendation, ids, *columns))

    def recommend_all(
        self,
        k: int = 10,
        *,
        exclude: Any = None,
        ray: str | None = None,
        candidates: Source | None = None,
        strength: float | None = None,
        seed: int | None = None,
        temperature: float | None = None,
        max_shift: int | None = None,
        max_per: Mapping[str, int] | None = None,
        where: Mapping[str, Any] | None = None,
        pin: Mapping[str, int] | None = None,
        exclude_seen: bool = False,
    ) -> pl.DataFrame:
        """Every known user's list for their next visit.

        A very large catalogue is searched through an index, which finds nearly all of each list.

        Args:
            k: The length of each list.
            exclude: Items to show to nobody, or each user's own as a mapping from user to items
                or a frame of user and item.
            ray: The address of a Ray cluster to share the users among.
            candidates: A table of user, item and perhaps score. Lists are then made for its
                users, known or not, from their own rows.
            strength: As in `recommend`.
            seed: As in `recommend`.
            temperature: As in `recommend`.
            max_shift: As in `recommend`.
            max_per: As in `recommend`.
            where: As in `recommend`.
            pin: As in `recommend`. With `exclude_seen`, a user who has seen the item goes without.
            exclude_seen: As in `recommend`.

        Returns:
            A frame of user, rank, item and score, and those of title, value, uncertainty and
            probability that apply.
        """
        return batch_recommend(
            self._fitted,
            k,
            candidates=candidates,
            exclude=exclude,
            seed=seed,
            ray=ray,
            strength=strength,
            temperature=temperature,
            exclude_seen=exclude_seen,
            where=where,
            max_per=max_per,
            pin=pin,
            max_shift=max_shift,
        )

    def effects(self, by: str | None = None, *, outcome: str | None = None) -> pl.DataFrame:
        """What showing each item does, against what would have been shown in its place.

        Args:
            by: A column of the item table, to get its categories in place of items.
            outcome: "visits", "events", "feedback" or a metric's name. By default it is visits if
                the reward counts return time, and otherwise the reward's first part.

        Returns:
            A frame of item (or `by`), effect, low, high and events, best first. An effect is the
            change in the outcome over 30 days for each 1,000 impressions, with a 95% interval.
        """
        return effects(self._fitted, by, outcome)

    def values(self, user: str, items: Iterable[str], **request: Any) -> pl.DataFrame:
        """The long-term value of showing each of some items to a user now.

        Args:
            user: The user's id.
            items: Item ids, known or not.
            **request: `new_events`, `context`, `user_features` and `at`, as in `recommend`.

        Returns:
            A frame of item, value, low and high, in the order given. Values are in the reward's
            units, against a typical logged item, with 95% intervals.
        """
        model, codes = value_model(self._fitted), ItemCodes(self._fitted.scorer.catalogue)
        if not len(asked := codes.of("items", items)):
            raise InputError("items is empty. Give at least one id.")
        among, places = np.unique(asked, return_inverse=True)
        state = state_of(self._fitted, user, **request)
        found = self._fitted.scorer.candidates(state, Query(among=among[None], strength=0.0))
        assert found.pairs is not None
        value, sd = (each[0, places].astype("f8") for each in (found.value, model.sds(found.pairs)))
        table = {"item": codes.ids(asked), "value": value, "low": value - Z * sd}
        return pl.DataFrame(table | {"high": value + Z * sd})

    def explain(self, user: str, item: str, **request: Any) -> dict[str, Any]:
        """The parts of an item's score for a user.

        Args:
            user: The user's id.
            item: The item's id.
            **request: `new_events`, `context`, `user_features` and `at`, as in `recommend`.

        Returns:
            The `score`, which is `relevance` + `strength` × `value`; the value's `low` and `high`;
            and its `parts`, which add up to it. They are what the `item` itself does, and what
            goes with its `embedding`, `features`, `uptake` and `popularity`, with the user's
            `taste` and `history`, with its expected `feedback`, and what the `critic` adds.
        """
        model, scorer = value_model(self._fitted), self._fitted.scorer
        codes = ItemCodes(scorer.catalogue)
        among, state = codes.of("item", [item]), state_of(self._fitted, user, **request)
        found = scorer.candidates(state, Query(among=among[None], strength=0.0))
        assert found.pairs is not None
        relevance, value = found.relevance.item(), found.value.item()
        parts = {name: part.item() for name, part in model.parts(found.pairs).items()}
        reach = Z * model.sds(found.pairs).item()
        return {
            "item": codes.ids(among)[0],
            "score": relevance + scorer.strength * value,
            "relevance": relevance,
            "strength": scorer.strength,
            "value": value,
            "low": value - reach,
            "high": value + reach,
            "parts": parts | {"critic": value - model.values(found.pairs).item()},
        }

    def save(self, path: str | Path) -> None:
        """Write the model and its report.

        Args:
            path: A folder that is new, empty, or an earlier run's.
        """
        with claimed(path) as folder:
            assert folder is not None
            self._write(folder)

    def _write(self, folder: Path) -> None:
        # Matplotlib is slow to import, and serving needs none of it.
        from longgame.report.page import render

        settings = {name: value for name, value in self.settings.items() if value is not None}
        texts = {
            "report.json": json.dumps(self.report, indent=1, allow_nan=False),
            "report.html": render(self.report),
            "settings.toml": tomli_w.dumps(settings),
        }
        write_model(self._fitted, folder)
        for name, text in texts.items():
            with replacing(folder / name) as scratch:
                scratch.write_text(text, encoding="utf-8")


def load(path: str | Path) -> Model | Policy:
    """Open a saved model or policy. Damage is named, and no code runs.

    Args:
        path: A run's folder, or a file from `Policy.save`.

    Returns:
        The `Model` or the `Policy`.
    """
    place = Path(path).expanduser()
    if place.is_file() and place.name != MODEL:
        return load_policy(place)
    return Model(read_model(place.parent if place.is_file() else place))
