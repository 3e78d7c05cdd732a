"""Feeds drawn at random, so that a method cannot be fitted to the quirks of one."""

from collections.abc import Callable
from dataclasses import replace
from typing import get_args
from zlib import crc32

import numpy as np

from longgame.core.errors import InputError
from longgame.worlds.feed import GENRES, Feed, Logging, Mood, Streak

Random = np.random.Generator
_PILOT_USERS = 300


def draw_world(
    kind: str,
    seed: int,
    faint: bool = False,
    *,
    events: int | None = None,
    logging: Logging | None = None,
    list_length: int = 1,
    revenue: bool = False,
    new_items: bool = False,
    streak: int = 0,
) -> Feed:
    """A world of one kind, with its catalogue, users, effects and logging policy drawn at random.

    Args:
        kind: One of `KINDS`, or of `FEEDS`, whose sizes are fixed and whose effects are faint.
        seed: Fixes the world and its log.
        faint: Worths have a spread near 0.05 in the log of the gap, in place of 0.15.
        events: About how many requests the log holds: 100,000, or 230,000 for one of `FEEDS`.
        logging: "taste", "reactive" or "deterministic". By default one of the first two is drawn.
        list_length: Above 1, the log is of impressions, and users look less at lower positions.
        revenue: Clicks earn revenue, and the items that earn most delay the user's return.
        new_items: A twentieth of the items come out after the log, and some are the best of all.
        streak: One genre costs until it has filled this many sessions running, and then pays.

    Returns:
        The world, which gives its log, its item table, its own policies and a way to play others.
    """
    _check(kind, seed, events, logging, list_length, streak)

    def random(part: str) -> Random:
        # A stream for each part, so that an option leaves the rest of the world as it was.
        return np.random.default_rng([seed, crc32(f"{kind} {part}".encode())])

    if kind in FEEDS:
        size = 0.06
        world = _FEEDS[kind](_plain(kind, seed, random("base"), 600, 0.8), size, random("kind"))
    else:
        size = random("size").uniform(0.8, 1.2) * (0.05 if faint else 0.15)
        world = _KINDS[kind](_varied(kind, seed, random("base")), size, random("kind"))
    if logging:
        world = replace(world, logging=logging)
    if list_length > 1:
        attention = np.arange(1, list_length + 1) ** -random("lists").uniform(0.6, 1.2)
        world = replace(world, attention=tuple(attention.tolist()))
    if revenue:
        world = _with_revenue(world, size, random("revenue"))
    if new_items:
        world = _with_new_items(world, size, random("new"))
    if streak:
        genre = int(random("streak").integers(len(GENRES)))
        world = replace(world, streak=Streak(genre, streak, cost=size / 4, payoff=2 * size))
    if kind in FEEDS and events is None:
        return world
    each = replace(world, n_users=_PILOT_USERS).logged().count.mean() / list_length
    return replace(world, n_users=max(2, round((events or 100_000) / each)))


def _check(
    kind: str, seed: int, events: int | None, logging: str | None, list_length: int, streak: int
) -> None:
    if kind not in KINDS + FEEDS:
        raise InputError(f"No kind of world is {kind!r}. Choose from {', '.join(KINDS + FEEDS)}.")
    if logging not in (None, *get_args(Logging)):
        raise InputError(f"logging must be one of {', '.join(get_args(Logging))}, not {logging!r}.")
    for name, value, least in [
        ("seed", seed, 0),
        ("events", 1 if events is None else events, 1),
        ("list_length", list_length, 1),
        ("streak", streak, 0),
    ]:
        if not isinstance(value, int | np.integer) or value < least:
            raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    if list_length > 10:
        raise InputError("list_length must be at most 10, or a session could use up the catalogue.")


def _plain(kind: str, seed: int, random: Random, n_items: int, tail: float) -> Feed:
    """A world with no effects, whose items' popularity follows Zipf's law with exponent `tail`."""
    n_genres = len(GENRES)
    popularity = -tail * np.log(random.permutation(n_items) + 5.0)
    return Feed(
        kind=kind,
        seed=seed,
        n_users=4_000,
        genre=random.permutation(n_items) % n_genres,
        popularity=popularity - popularity.mean(),
        appeal=random.normal(0, 0.4, n_items),
        item_worth=np.zeros(n_items),
        is_new=np.zeros(n_items, bool),
        taste_worth=np.zeros((n_genres, n_genres)),
        habit_worth=np.zeros(n_genres),
    )


def _varied(kind: str, seed: int, random: Random) -> Feed:
    world = _plain(kind, seed, random, int(random.integers(200, 500)), random.uniform(0.7, 1.2))
    has_effects = kind not in ("none", "confounded")
    return replace(
        world,
        popularity=world.popularity + 0.5 * world.appeal,
        click_worth=random.uniform(0, 0.05) * has_effects,
        memory=random.uniform(0, 0.6),
        noise=random.uniform(0.5, 0.7),
        usual_gap=random.uniform(2, 3.5),
        session_length=random.uniform(3, 5),
        churn=random.uniform(0, 0.02),
        taste_spread=random.uniform(0.05, 0.3),
        logging="reactive" if random.random() < 0.7 else "taste",
    )


def _by_item_and_genre(world: Feed, genre_share: float, random: Random) -> np.ndarray:
    """A number for each item, of unit spread. Its genre explains `genre_share` of the variance."""
    by_genre = random.normal(size=len(GENRES))
    by_genre = (by_genre - by_genre.mean()) / by_genre.std()
    own = random.normal(size=len(world.genre))
    return np.sqrt(genre_share) * by_genre[world.genre] + np.sqrt(1 - genre_share) * own


def _with_worth(world: Feed, worth: np.ndarray, pull: np.ndarray | float = 0.0) -> Feed:
    """Adds `worth`, about its mean in the log. `pull` wins clicks, and so the ranker's favour."""
    popularity = world.popularity + 0.5 * pull
    worth = world.item_worth + worth - np.average(worth, weights=np.exp(popularity))
    return replace(world, item_worth=worth, appeal=world.appeal + pull, popularity=popularity)


def _flagged(world: Feed, size: float, random: Random) -> Feed:
    """Some items are clickbait, all equally harmful."""
    bait = _by_item_and_genre(world, random.uniform(0, 0.5), random)
    is_bait = bait > np.quantile(bait, random.uniform(0.65, 0.85))
    pull = random.uniform(0.5, 1.5) * (is_bait - is_bait.mean())
    return _with_worth(world, -size * is_bait / is_bait.std(), pull)


def _graded(world: Feed, size: float, random: Random) -> Feed:
    """Every item has a worth of its own, and clicks may point either way."""
    worth = _by_item_and_genre(world, random.uniform(0.2, 0.7), random)
    return _with_worth(world, size * worth, random.uniform(-0.5, 0.2) * worth)


def _taste(world: Feed, size: float, random: Random) -> Feed:
    """What a genre is worth depends on what the user likes. No genre is better on average."""
    n_genres = len(GENRES)
    worth = random.normal(size=(n_genres, n_genres))
    spread = 1.0
    if world.taste_spread:
        worth += random.uniform(-1, 2) * np.eye(n_genres)
        # A mixture of tastes averages part of the table away.
        spread = np.sqrt((world.taste_spread + 1) / (n_genres * world.taste_spread + 1))
    worth -= worth.mean(axis=0)
    return replace(world, taste_worth=size * worth / (worth.std() * spread))


def _fatigue(world: Feed, size: float, random: Random) -> Feed:
    """A genre that was just shown delays the return."""
    return replace(world, fatigue=2 * size, fatigue_span=int(random.integers(1, 4)))


def _habit(world: Feed, size: float, random: Random) -> Feed:
    """Some genres bring back the users who have been clicking on them."""
    forms_habit = random.permutation(len(GENRES)) < random.integers(3, 7)
    return replace(
        world, habit_worth=4 * size * forms_habit * random.uniform(0.6, 1.4, len(GENRES))
    )


def _confounded(world: Feed, size: float, random: Random) -> Feed:
    """A hidden mood moves both what is shown and the return.

    By the seed, it lasts a session, drifts, or is a trait; and the items that a good mood brings
    either do nothing or do harm.
    """
    pull = _by_item_and_genre(world, random.choice([0, 0.5, 1]), random)
    mood = Mood(
        pull=(random.uniform(0.4, 1) * pull).astype(np.float32),
        on_return=2 * size,
        on_click=random.choice([0, 0.5]),
        persistence=(0, 0.8, 1)[world.seed % 3],
    )
    return _with_worth(replace(world, mood=mood), -0.15 * size * pull * (world.seed % 2))


def _with_revenue(world: Feed, size: float, random: Random) -> Feed:
    dearness = _by_item_and_genre(world, 0.3, random)
    world = _with_worth(world, -size * dearness / 2)
    harm = -world.item_worth / world.item_worth.std()
    log_price = 0.5 * harm + random.normal(0, 0.3, len(harm))
    return replace(world, price=np.round(5 * np.exp(log_price), 2))


def _with_new_items(world: Feed, size: float, random: Random) -> Feed:
    n_items = len(world.genre)
    order = random.permutation(n_items)
    is_new, is_gem = order < n_items // 20, order < n_items // 60
    worth = np.where(is_new, world.item_worth - size / 2, world.item_worth)
    worth[is_gem] = world.item_worth.max() + size
    return replace(world, is_new=is_new, item_worth=worth)


Planter = Callable[[Feed, float, Random], Feed]
_KINDS: dict[str, Planter] = {
    "flagged": _flagged,
    "graded": _graded,
    "taste": _taste,
    "fatigue": _fatigue,
    "habit": _habit,
    "none": lambda world, size, random: world,
    "confounded": _confounded,
}
_FEEDS: dict[str, Planter] = {
    "feed-item": lambda world, size, random: _with_worth(
        world, size * _by_item_and_genre(world, 0.5, random)
    ),
    "feed-taste": _taste,
    "feed-fatigue": lambda world, size, random: replace(world, fatigue=size),
    "feed-none": _KINDS["none"],
}
KINDS, FEEDS = tuple(_KINDS), tuple(_FEEDS)
