"""A log with a planted answer, made without the project's own simulator."""

import numpy as np
import polars as pl

GOOD = {str(item) for item in range(0, 200, 2)}


def planted_log(seed, users=1500, strength=1.2):
    """Items are shown at random. The even ones get fewer clicks, and bring users back sooner."""
    random, rows = np.random.default_rng(seed), []
    for user in range(users):
        clock = random.uniform(0, 10 * 86_400)
        while clock < 50 * 86_400:
            shown = random.integers(200, size=random.integers(2, 7))
            clicks = random.random(len(shown)) < np.where(shown % 2, 0.5, 0.25)
            rows += [
                (user, item, int(clock) + 60 * n, click)
                for n, (item, click) in enumerate(zip(shown, clicks, strict=True))
            ]
            clock += 7200 + random.exponential(
                2 * 86_400 * np.exp(strength * (shown % 2 - 0.5).mean())
            )
    frame = pl.DataFrame(np.array(rows), ["user", "item", "time", "click"], orient="row")
    return frame.with_columns(pl.col("time") + 1_700_000_000)
