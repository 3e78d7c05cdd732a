"""Follow docs/tutorial.md on the real log, and paste its output and pictures into the page.

    python benchmarks/tutorial.py [FOLDER]

The work is done in FOLDER. If that holds a fitted run already, the fit is not repeated.
"""

import contextlib
import io
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parents[1]
PAGE, PICTURES = ROOT / "docs/tutorial.md", ROOT / "docs/pictures"
REAL, DOWNLOADED = ROOT.parent / "shared/data/online-retail", Path("guide/data/retail-data/by-day")
# An example, and the block of output that may stand right after it.
STEP = re.compile(
    r"^(```(sh|python)\n(.*?)^```\n)(\n```text\n.*?^```\n)?", re.DOTALL | re.MULTILINE
)


def output_of(language, code, names):
    if language == "python":
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, names)
        return printed.getvalue()
    commands = (shlex.split(line) for line in code.replace("\\\n", "").splitlines())
    return "".join(
        subprocess.check_output([sys.executable, "-m", *words], text=True) for words in commands
    )


def followed(text):
    names = {}

    def renewed(step):
        example, language, code, old = step.groups()
        if code.startswith("longgame fit") and Path("run/report.html").exists():
            return step[0]
        lines = output_of(language, code, names).strip("\n").splitlines()
        output = "".join(f"{line.rstrip()}\n" for line in lines)
        print(output, flush=True)
        return f"{example}\n```text\n{output}```\n" if old else example

    return STEP.sub(renewed, text)


def photograph(page, picture):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 900, "height": 760})
        tab.goto(page.resolve().as_uri())
        tab.screenshot(path=picture)


def main(folder, data=REAL):
    with contextlib.chdir(folder):
        Path("store.db").unlink(missing_ok=True)
        if not DOWNLOADED.exists():
            DOWNLOADED.mkdir(parents=True)
            for day in data.glob("*.csv.gz"):  # Polars knows gzip by its contents
                shutil.copy(day, DOWNLOADED / day.stem)
        PAGE.write_text(followed(PAGE.read_text("utf-8")), "utf-8")
        shutil.copy("effects.png", PICTURES / "tutorial-effects.png")
        photograph(Path("run/report.html"), PICTURES / "tutorial-report.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else scratch)
