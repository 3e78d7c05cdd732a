"""What changes with size: the index, and the refusal of jobs that cannot fit."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import longgame as lg
from longgame.model import batch_recommend
from longgame.ranking.candidates import Repeats
from longgame.ranking.index import ItemIndex


@pytest.fixture(scope="module")
def large(small_model):
    """The small model, with 30,000 more items that have no events."""
    fitted, random = small_model._fitted, np.random.default_rng(0)
    catalogue = fitted.scorer.catalogue.with_new([str(item) for item in range(30_000)])
    scorer = fitted.scorer.with_new_items(catalogue, np.zeros((30_000, 0), "f4"))
    vectors = np.tile(scorer.relevance.vectors[:60], (501, 1))
    vectors += random.normal(0, 0.1 * vectors.std(), vectors.shape).astype("f4")
    encoder = replace(scorer.encoder, relevance=replace(scorer.relevance, vectors=vectors))
    return replace(fitted, scorer=replace(scorer, encoder=encoder, strength=0.0))


@pytest.mark.slow
@pytest.mark.parametrize(("allowed", "excluded"), [(True, 0), (False, 0), (False, 29_900)])
def test_the_index_finds_the_exact_lists(large, monkeypatch, allowed, excluded):
    model = lg.Model(replace(large, scorer=replace(large.scorer, repeats=Repeats(allowed))))
    exclude = [str(item) for item in range(30_000 - excluded, 30_000)]
    exact, searches, shortlist = model.recommend_all(exclude=exclude), [], ItemIndex.shortlist
    monkeypatch.setattr(batch_recommend, "INDEXED_ITEMS", 0)
    monkeypatch.setattr(batch_recommend, "INDEXED_USERS", 0)
    monkeypatch.setattr(
        ItemIndex, "shortlist", lambda *a: searches.append(len(a[1])) or shortlist(*a)
    )
    found = model.recommend_all(exclude=exclude)
    assert sum(searches[-10:]) == 300  # in batches of 32
    assert found.height == exact.height and not found["item"].is_in(exclude).any()
    assert found.join(exact, ["user", "item"]).height >= 0.95 * exact.height


def test_a_fit_too_large_for_memory_or_disk_is_refused(small_log, small_run, tmp_path, monkeypatch):
    log, run = lg.read_log(small_log), shutil.copytree(small_run, tmp_path / "run")
    with monkeypatch.context() as patch:
        patch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
        with pytest.raises(lg.StorageError, match=r"needs at least .* of disk.*another disk"):
            lg.fit(log, out=run)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2**20))
    with pytest.raises(lg.InputError, match=r"needs at least .* of memory.*sample of the users"):
        lg.fit(log, out=run)
    assert lg.load(run).report == lg.load(small_run).report


@pytest.mark.slow
def test_vast_networks_and_tables_are_refused(small_log, small_model, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2**33))
    with pytest.raises(lg.InputError, match="Lower hidden"):
        lg.fit(small_log, hidden=[8192] * 16, steps=10)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2**18))
    with pytest.raises(lg.InputError, match="Lower k"):
        small_model.recommend_all(10**9)
