"""The manual's tables are the benchmarks' results. `python benchmarks/recorded.py` renews them."""

import pytest
import recorded


@pytest.mark.parametrize("page", recorded.PAGES, ids=lambda page: page.name)
def test_a_pages_figures_are_the_recorded_ones(page):
    text = page.read_text(encoding="utf-8")
    assert text.count("<!-- figures:") == text.count("<!-- end -->")
    assert recorded.with_figures(text) == text


def test_a_figure_changed_by_hand_is_put_back(tmp_path, monkeypatch):
    monkeypatch.setattr(recorded, "RESULTS", tmp_path)
    recorded.record("trial", "gains", [{"world": "a", "gain": "1%"}])
    page = "<!-- figures: trial gains -->\n| a | 9% |\n<!-- end -->"
    assert "| a | 1% |" in recorded.with_figures(page) and "9%" not in recorded.with_figures(page)
