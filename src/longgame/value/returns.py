"""From session outcomes to each event's multi-step return, and the state to continue from."""

from typing import Literal, NamedTuple

import numpy as np

from longgame.data.timeline import Timeline
from longgame.value.rewards import Outcomes

Discounting = Literal["session", "request"]


class Returns(NamedTuple):
    """An event's value is `reward` + `discount` × the value at `next_row`."""

    reward: np.ndarray
    discount: np.ndarray
    next_row: np.ndarray
    uncensored: np.ndarray
    own_session: np.ndarray  # the part of `reward` that the event's own session pays


class ReturnTable:
    """Keeps one entry a session, and gives the returns of any events on demand.

    With `lookahead` n, a return sums the rewards of the event's own session and the n − 1 after
    it, as far as they are uncensored. With 0 it is one request long, as in the paper. Feedback
    rewards are paid at each event; the others at a session's last.
    """

    def __init__(
        self,
        timeline: Timeline,
        outcomes: Outcomes,
        *,
        gamma: float,
        lookahead: int,
        discounting: Discounting = "session",
        paid_by_event: bool = False,
    ) -> None:
        self._timeline, self._outcomes = timeline, outcomes
        self._gamma, self._lookahead = gamma, lookahead
        self._step = gamma if discounting == "request" else 1.0
        self._paid = _rest_of_session(timeline, self._step) if paid_by_event else None

        # What follows each session's end: the later sessions' rewards, and where they stop.
        first = timeline.sessions.first
        whole, across = self._to_session_end(first, np.arange(len(first)))
        self._later = np.zeros(len(first))
        self._discount = np.where(outcomes.left, 0.0, gamma)
        following = np.minimum(np.arange(len(first)) + 1, len(first) - 1)
        for _ in range(lookahead - 1):
            goes_on = np.flatnonzero((self._discount > 0) & outcomes.uncensored[following])
            session = following[goes_on]
            self._later[goes_on] += self._discount[goes_on] * whole[session]
            self._discount[goes_on] *= across[session] * gamma * ~outcomes.left[session]
            following[goes_on] = np.minimum(session + 1, len(first) - 1)
        self._next_row = first[following]

    def at(self, rows: np.ndarray) -> Returns:
        session = self._timeline.session_of(rows)
        own, reach = self._to_session_end(rows, session)
        reward = own + reach * self._later[session]
        discount, next_row = reach * self._discount[session], self._next_row[session]
        if not self._lookahead:
            inside = rows < self._timeline.sessions.last[session]
            paid = 0 if self._paid is None else np.nan_to_num(self._timeline.feedback[rows])
            own = reward = np.where(inside, paid, reward)
            discount = np.where(inside, self._step, discount)
            next_row = np.where(inside, rows + 1, next_row)
        uncensored = self._outcomes.uncensored[session]
        return Returns(
            reward, discount, np.where(uncensored & (discount > 0), next_row, rows), uncensored, own
        )

    def _to_session_end(self, rows: np.ndarray, session: np.ndarray) -> tuple[np.ndarray, ...]:
        """The reward from each row to its session's last event, and the discount on the way."""
        reach = self._step ** (self._timeline.sessions.last[session] - rows)
        if self._paid is None:
            return reach * self._outcomes.reward[session], reach
        return self._paid[rows], reach


def _rest_of_session(timeline: Timeline, step: float) -> np.ndarray:
    """Discounted feedback from each event to the end of its session."""
    from scipy.signal import lfilter

    feedback = np.nan_to_num(timeline.feedback).astype(np.float64)
    onward = np.append(lfilter([1], [1, -step], feedback[::-1])[::-1], 0)
    after = np.repeat(timeline.sessions.last + 1, timeline.sessions.rows)
    return (onward[:-1] - step ** (after - np.arange(len(after))) * onward[after]).astype("f4")
