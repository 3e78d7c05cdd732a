import runpy
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def example(monkeypatch, capsys):
    """The last field of each line that an example prints."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return [line.rpartition(": ")[2] for line in capsys.readouterr().out.splitlines()]

    return run


def test_the_headline_added_late_wins(example):
    assert example("headline_test.py")[-1] == "Five ways to save"


def test_pricing_comes_within_one_percent_of_the_best_revenue(example):
    assert float(example("pricing.py")[-1]) > 99


def test_the_commute_gets_shorter(example):
    assert float(example("commute.py")[-1]) > 10


def test_the_commute_gets_shorter_on_a_real_map(example, real_data):
    assert float(example("commute.py", real_data / "roads/piedmont.graphml")[-1]) > 0


def test_rlsvi_finishes_the_course_and_dithering_does_not(example):
    dithering, rlsvi = map(float, example("own_environment.py"))
    assert dithering < 0.2 and rlsvi > 4


def test_importing_is_quiet_and_leaves_jax_and_matplotlib_alone():
    code = "import sys, longgame.explore; print({'jax', 'matplotlib'} & set(sys.modules))"
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (finished.stdout, finished.stderr) == ("set()\n", "")
