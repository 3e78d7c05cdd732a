import shutil
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

import longgame as lg
from longgame.live import dump

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures" / "stores"


def fill(live, start):
    """One list is taken up, one is passed over but rewarded, and one event is organic."""
    live.change_items(add=[{"item": "=new", "features": {"genre": "jazz"}}], retire=["i0009"])
    live.rank("taken", "007", 2, candidates=["i0001", "=new"], context={"device": "phone"})
    live.add_events(
        [
            {
                "id": "a",
                "user": "007",
                "item": "=new",
                "time": start,
                "feedback": 1,
                "decision": "taken",
            }
        ]
    )
    live.rank("passed", "007", 2, candidates=["i0002", "i0003"])
    live.add_events([{"id": "b", "user": "007", "item": "i0004", "time": start + 60}])
    live.add_reward("r", "taken", 0.5)
    live.add_reward("s", "passed", 2)
    live.delete_user("u1")


@pytest.mark.parametrize(("start", "suffix"), [(10**9, "parquet"), (4 * 10**9, "csv")])
def test_a_dump_reads_back_with_or_without_its_decisions(
    open_live, store, cli, tmp_path, start, suffix
):
    fill(open_live(store, holdout=1, exploration=0), start)
    log, shown = tmp_path / f"log.{suffix}", tmp_path / f"shown.{suffix}"
    assert cli("dump", store, "--out", log, "--decisions", shown).status == 0

    def rows(**options):
        read = lg.read_log(log, **options)
        assert read.user_ids.to_list() == ["007"]
        assert read.events["time"].is_between(start * 10**6, (start + 60) * 10**6).all()
        items = read.item_ids.gather(read.events["item"]).str.strip_prefix("'")
        return set(read.events.select(items, "feedback", "propensity").iter_rows())

    events = {("=new", 1.5, 1), ("i0004", None, None)}
    assert rows() == events
    assert rows(decisions=shown) == events | {("i0001", 0, 1), ("i0002", 2, 1), ("i0003", 0, 1)}
    assert "passed over" in cli("inspect", log, "--decisions", shown).out
    assert "no column 'decision'" in cli("inspect", log, "--decisions", log).err
    if suffix == "csv":
        assert ",=new" not in log.read_text() + shown.read_text()


def test_dumped_probabilities_are_those_that_were_answered(open_live, store):
    live = open_live(store, holdout=1, exploration=0)
    decisions = live.rank_many({"id": n, "user": n, "k": 3} for n in range(20))
    live.add_events(
        {"id": d.id, "user": d.id, "item": d.items[1].item, "time": int(d.id), "decision": d.id}
        for d in decisions
    )
    events, shown = dump(store)
    assert events["propensity"].to_list() == [each.items[1].probability for each in decisions]
    listed = [(place, *entry) for d in decisions for place, entry in enumerate(d.items, 1)]
    assert shown.select("position", "item", "probability").rows() == listed


def test_a_store_of_format_1_opens_whole(open_live, tmp_path):
    store = f"sqlite:///{shutil.copy(FIXTURES / 'format-1.db', tmp_path)}"
    events, shown = dump(store)
    first, second = (datetime.fromtimestamp(10**9 + s, UTC) for s in (0, 60))
    assert events.rows() == [("007", "=new", first, 1.5, 1), ("007", "i0004", second, None, None)]
    assert shown["item"].to_list() == ["i0001", "=new", "i0002", "i0003"]
    assert shown.select(pl.first("context")).item() == '{"device": "phone"}'
    live = open_live(store)
    again = live.rank("passed", "007", 2, candidates=["i0002", "i0003"])
    assert (again.arm, again.items) == ("holdout", [("i0002", 1), ("i0003", 1)])
    offered = {entry.item for entry in live.rank("all", "u1", 99).items}
    assert "=new" in offered and "i0009" not in offered
    assert live._store.erased_users(["u1", "u2"]) == {"u1"}
