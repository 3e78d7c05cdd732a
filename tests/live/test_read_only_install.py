import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import longgame

PROGRAM = """
import sys, tempfile
if sys.argv[1] == "nowhere":
    tempfile.tempdir = sys.argv[2]
from longgame.explore import keyed_random
assert keyed_random.__file__.startswith(sys.argv[3])
keyed_random.stream(1, 2)
"""


@pytest.mark.slow
@pytest.mark.parametrize("scratch", ["temporary folder", "nowhere"])
def test_compiled_code_runs_with_no_place_for_its_cache(scratch, tmp_path):
    """A file stands where each cache folder would go, which stops even root."""
    package, source = tmp_path / "longgame", Path(longgame.__file__).parent
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    for marker in package.rglob("__init__.py"):
        marker.with_name("__pycache__").touch()
    (home := tmp_path / "home").touch()
    kept = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    environment = kept | {"HOME": str(home), "PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-c", PROGRAM, scratch, home, package]
    subprocess.run(command, env=environment, cwd=tmp_path, check=True)
