"""Finding the episodes in `Transitions`, and keeping some back from training."""

from typing import NamedTuple

import numpy as np

from longgame.core.transitions import Transitions

FEWEST_STEPS, FEWEST_GROUPS = 200, 5
_MOST_STEPS = 10_000  # more would slow the check, and hardly change its choice
_PIECE = 100


class Episodes(NamedTuple):
    """An episode is a run of one user's rows, each starting from the state that the last led to."""

    order: np.ndarray  # the rows, with each user's together; the other fields follow this order
    user: np.ndarray  # codes from 0; without users, each episode is one
    start: np.ndarray
    continues: np.ndarray  # the next row is the next step of the same episode

    @classmethod
    def of(cls, data: Transitions) -> "Episodes":
        user = None if data.user is None else np.unique(data.user, return_inverse=True)[1]
        order = np.arange(len(data)) if user is None else np.argsort(user, kind="stable")
        follows = np.isclose(data.next_state[order[:-1]], data.state[order[1:]]).all(axis=1)
        continues = ~(data.terminated | data.truncated)[order] & np.append(follows, False)
        if user is not None:
            continues &= np.diff(user[order], append=-1) == 0
        start = np.append(True, ~continues[:-1])
        return cls(order, start.cumsum() - 1 if user is None else user[order], start, continues)


class HeldOut(NamedTuple):
    rows: np.ndarray
    group: np.ndarray  # codes from 0 of what was kept back whole, whose errors are independent
    continues: np.ndarray


def hold_out(data: Transitions, share: float, random: np.random.Generator) -> HeldOut | None:
    """Whole users if there are enough, else whole episodes, else pieces of long episodes.

    None if the data is too small.
    """
    wanted = min(int(share * len(data)), _MOST_STEPS)
    if wanted < FEWEST_STEPS:
        return None
    episodes, largest = Episodes.of(data), wanted // FEWEST_GROUPS
    cuts = episodes.start | (np.arange(len(data)) % min(_PIECE, largest) == 0)
    for group in (episodes.user, episodes.start.cumsum() - 1, cuts.cumsum() - 1):
        sizes = np.bincount(group)
        small = np.flatnonzero(sizes <= largest)
        if sizes[small].sum() >= max(wanted, len(data) / 2):
            break
    drawn = random.permutation(small)
    kept = np.isin(group, drawn[: np.searchsorted(sizes[drawn].cumsum(), wanted) + 1])
    continues = episodes.continues & np.append(kept[1:], False)
    codes = np.unique(group[kept], return_inverse=True)[1]
    return HeldOut(episodes.order[kept], codes, continues[kept])
