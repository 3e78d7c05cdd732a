"""Impression logs: which rows were shown together, and which of them were passed over."""

from dataclasses import replace

import polars as pl

from longgame.data.reading.clicks import credit, with_clicks
from longgame.data.reading.feedback import means_shown
from longgame.data.reading.lists import LIST_POSITION
from longgame.data.reading.options import ReadOptions
from longgame.data.reading.remarks import Note
from longgame.data.reading.rows import Rows, joined
from longgame.io.messages import option, quoted
from longgame.io.sources import Source
from longgame.io.times import MICROSECONDS

_LONGEST_GUESSED_LIST = 1_000
_user, _time, _feedback = pl.col("user"), pl.col("time"), pl.col("feedback")
_request, _position = pl.col("request"), pl.col("position")


def as_impressions(rows: Rows, options: ReadOptions, clicks: Source | None) -> Rows:
    """Give requests, positions and `passed_over` to an impression log, and leave others plain."""
    is_one_step = rows.columns.user is None
    if is_one_step:
        _give_each_request_a_user(rows, options)
    _drop_wrong_guesses(rows, options)
    is_told = options.given.says_impressions() or clicks is not None or is_one_step
    if not (is_told or options.once("impressions", lambda: _shows_impressions(rows))):
        _drop(rows, "request", "position", *([] if options.given.score else ["score"]))
        return rows

    unmatched = None
    if clicks is not None:
        unmatched = with_clicks(rows, clicks, options)
    elif "feedback" in rows.frame and options.once("stream", lambda: _is_a_stream(rows)):
        _join_responses(rows, options)
    is_listed = pl.lit(clicks is not None or is_one_step) | pl.any_horizontal(
        pl.col("^(request|position)$").is_not_null(), False
    )
    if "feedback" in rows.frame:
        is_silent = _feedback.is_null() & is_listed & (not rows.columns.unknown_words)
        is_stream = options.once("stream once joined", lambda: _is_a_stream(rows))
        is_passed_over = (_feedback == 0) & (is_listed | is_stream) | is_silent
        rows.frame = rows.frame.with_columns(passed_over=is_passed_over.fill_null(False))
        rows.columns = replace(rows.columns, zero_is_passed_over=True)
        is_listed |= pl.col("passed_over")
    else:
        rows.notes.append(
            "No column says which items were taken, so every row counts as an event. If some were "
            f"only shown, give {option('--feedback-column')} or {option('--clicks')}."
        )
    _count_from_one(rows, options)
    _number_requests(rows, is_listed)
    return joined([rows, unmatched]) if unmatched else rows


def _drop(rows: Rows, *roles: str) -> None:
    rows.frame = rows.frame.drop(roles, strict=False)
    rows.columns = replace(rows.columns, **dict.fromkeys(roles))  # type: ignore[arg-type]


def _give_each_request_a_user(rows: Rows, options: ReadOptions) -> None:
    if "request" in rows.frame and not rows.frame["request"].has_nulls():
        rows.frame = rows.frame.with_columns(user=_request)
        rows.ids["user"] = rows.ids["request"]
        rows.forget_unused_ids()
    else:
        number = pl.int_range(pl.len(), dtype=pl.Int32)
        frame = rows.frame.sort("time", pl.exclude("time")).with_columns(user=number)
        if "request" in frame:
            first = pl.when(_request.is_null()).then(_user).otherwise(_user.min().over("request"))
            frame = frame.with_columns(user=first.rank("dense").cast(pl.Int32) - 1)
        names = (frame["user"].unique().sort() + 1).cast(pl.String)
        rows.frame, rows.ids["user"] = frame, names.str.zfill(len(str(len(names))))
        if options.shard is not None:
            rows.ids["user"] = f"{options.shard.first}-" + rows.ids["user"]
    rows.notes.append(
        "The log has no users, so each request counts as a user of its own, and only immediate "
        f"feedback can be learnt. If it does have users, name them with {option('--user-column')}."
    )


def _drop_wrong_guesses(rows: Rows, options: ReadOptions) -> None:
    """A column called position may be a place in a video, and a query id may recur for months."""
    frame = rows.frame
    if "position" in frame and not options.given.position:
        is_place = (_position.min() <= 1) & (_position.max() <= _LONGEST_GUESSED_LIST)
        if not options.once("is a place", lambda: frame.select(is_place).item()):
            _drop(rows, "position")
    if "request" in frame and not options.given.request:
        delay = _time - _time.min().over("user", "request")
        is_prompt = delay <= options.gap_minutes * 60 * MICROSECONDS
        share = frame.lazy().filter(_request.is_not_null()).select(is_prompt.mean())
        if options.once("prompt share", lambda: share.collect().item() or 0) < 0.9:
            _drop(rows, "request")


def _shows_impressions(rows: Rows) -> bool:
    """Whether items came in lists, and the feedback marks some as not taken."""
    frame = rows.frame
    keys = [name for name in ("request", "position") if name in frame]
    if "feedback" not in frame or not keys:
        return False
    listed = frame.filter(pl.any_horizontal(pl.col(keys).is_not_null()))
    together = "request" if "request" in frame else "time"
    has_lists = listed.height >= 1.5 * listed.n_unique(["user", together]) > 0
    words = dict(rows.columns.feedback_values)
    has_zeros = (listed["feedback"] == 0).any()
    if words:
        has_zeros = any(value == 0 and "remove" not in w.lower() for w, value in words.items())
    elif has_zeros and listed["feedback"].is_in([0.0, 1.0]).all():
        return has_lists or "position" in frame or "propensity" in frame
    is_mostly_silent = listed["feedback"].null_count() > listed.height / 2
    if words and not has_zeros and not rows.columns.unknown_words:
        return has_lists and is_mostly_silent
    return has_lists and (has_zeros or (is_mostly_silent and not words))


def _is_a_stream(rows: Rows) -> bool:
    """Whether a click can be a row of its own, beside the row of its impression."""
    words = [word for word, _ in rows.columns.feedback_values]
    is_blank = rows.frame["feedback"].has_nulls() and not rows.columns.unknown_words
    return any(map(means_shown, words)) or (bool(words) and is_blank)


def _join_responses(rows: Rows, options: ReadOptions) -> None:
    is_listed = pl.any_horizontal(pl.col("^(request|position)$").is_not_null(), False)
    is_blank = _feedback.is_null() & is_listed & (not rows.columns.unknown_words)
    frame = rows.frame.with_columns(is_shown=(_feedback == 0).fill_null(False) | is_blank)
    is_shown = pl.col("is_shown")
    # A click that stands among the other items of its list is its own impression.
    is_apart = ~is_shown.any().over("user", "time") | is_shown.any().over("user", "time", "item")
    frame = frame.with_columns(is_response=~is_shown & is_apart & _feedback.is_not_null())
    responses = frame.filter("is_response").drop("is_shown", "is_response")
    shown = frame.filter("is_shown").drop("is_shown", "is_response")
    rest = frame.filter(~is_shown, ~pl.col("is_response")).drop("is_shown", "is_response")
    shown, is_matched = credit(shown, responses, options.gap_minutes)
    alone = responses.filter(~is_matched)
    if rows.columns.position == LIST_POSITION and "request" not in frame:
        # The items of one order were a list in the file, and never a ranking.
        alone = alone.with_columns(position=pl.lit(None, pl.Int16))
    rows.frame = pl.concat([shown, rest, alone])
    if count := int(is_matched.sum()):
        rows.notes.append(Note("", count, " responses were joined to their impressions."))


def _count_from_one(rows: Rows, options: ReadOptions) -> None:
    if "position" in rows.frame and options.once("least", rows.frame["position"].min) == 0:
        rows.frame = rows.frame.with_columns(_position + 1)
        rows.notes.append(
            f"Column {quoted(rows.columns.position)} counts from 0, so 1 was added to it."
        )


def _number_requests(rows: Rows, is_listed: pl.Expr) -> None:
    """One number for each list, and one time: its earliest. Other rows get no number."""
    frame = rows.frame.with_columns(is_listed=is_listed)
    if "request" not in frame:
        frame = frame.with_columns(request=pl.lit(None, pl.Int32))
    # With no id, a list is what a user saw at one time. If places repeat there, they start again.
    is_unnamed = _request.is_null()
    frame = frame.with_columns(moment=pl.when(is_unnamed).then(_time), turn=0)
    keys = ["user", "request", "moment"]
    if "position" in frame:
        repeats = pl.struct(*keys, "position").is_duplicated() & _position.is_not_null()
        frame = frame.with_columns(repeats=repeats & is_unnamed)
        if frame["repeats"].any():
            restarts = (_position.diff() <= 0).fill_null(False) & pl.col("repeats").any()
            frame = frame.with_columns(turn=restarts.cum_sum().over(keys))
    keys.append("turn")
    lists = frame.filter("is_listed").group_by(keys).agg(start=_time.min()).sort(keys)
    lists = lists.with_row_index("number").with_columns(is_listed=True)
    frame = frame.join(lists, [*keys, "is_listed"], "left", nulls_equal=True)
    frame = frame.with_columns(request="number", time=pl.coalesce("start", "time"))
    rows.frame = frame.select(dict.fromkeys([*rows.frame.columns, "request"]).keys())
