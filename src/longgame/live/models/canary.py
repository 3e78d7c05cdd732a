"""Deciding on a canary: one that is clearly worse is rolled back, and one that holds is widened."""

from longgame.live.experiment.analysis import canary_result
from longgame.live.experiment.trial import Tables
from longgame.live.store import Store, registry
from longgame.live.store.frames import reading

WIDER = 0.5


def review(store: Store, url: str) -> str | None:
    """Act on the running canary, if there is one, and say what was done."""
    with reading(url) as opened:
        state = registry.deployment(opened.connection)
        if not state.canary:
            return None
        found = canary_result(opened, Tables.read(opened))
    assert found is not None
    name, verdict = f"The canary {state.canary}", found["verdict"]
    if verdict in ("worse", "mixed"):
        harmed = [
            m["metric"]
            for m in found["metrics"]
            if m["verdict"] == "worse" and m["role"] != "other"
        ]
        share, said = 0.0, f"{name} is clearly worse in {', '.join(harmed)}, and is rolled back."
    elif verdict == "better":
        share, said = 1.0, f"{name} is clearly better, and now serves everyone."
    elif not found["is_ripe"]:
        return f"{name} has had too few users or too little time, and stays at {state.share:.0%}."
    elif state.share < WIDER:
        share, said = WIDER, f"{name} holds, and is widened to {WIDER:.0%} of the users."
    else:
        share, said = 1.0, f"{name} has held at {state.share:.0%}, and now serves everyone."
    store.database.write(lambda connection: registry.settle_canary(connection, state, share, said))
    return said
