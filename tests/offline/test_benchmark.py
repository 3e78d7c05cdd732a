import offline_rl
import offline_tables
import offline_tasks


def test_a_finished_cell_is_not_run_again(tmp_path, monkeypatch):
    for module in (offline_rl, offline_tables):
        monkeypatch.setattr(module, "CELLS", tmp_path / "cells.jsonl")
    task = offline_tasks.TASKS["Pendulum-narrow"]._replace(judged=4)
    monkeypatch.setitem(offline_tasks.TASKS, "Pendulum-narrow", task)
    log, random = (offline_rl.cell("Pendulum-narrow", name, {}, 0, 0) for name in ("log", "random"))
    assert (offline_tables.normalised(log), offline_tables.normalised(random)) == (1, 0)
    assert sum(log["returns"]) > sum(random["returns"])
    monkeypatch.delattr(offline_rl, "measure")
    assert offline_rl.cell("Pendulum-narrow", "log", {}, 0, 0) == log
