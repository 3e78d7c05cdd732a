"""Photographs the top of a run's report, for the README. It needs Chromium on PATH.

longgame demo --out demo && python benchmarks/pictures.py demo
"""

import argparse
import json
import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

from longgame.report.page import render

WIDTH, MARGIN = 892, 12
PICTURE = Path(__file__).parents[1] / "docs" / "report.png"


def photograph(report, out):
    """From the advice to the end of the first table of effects, if one is open."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        size = {"width": WIDTH, "height": 800}
        page = browser.new_page(viewport=size, device_scale_factor=1.5, offline=True)
        page.set_content(render(report))
        tables = page.locator("#effects table:visible")
        last = (tables.first if tables.count() else page.locator("#effects")).bounding_box()
        top = page.locator("header").bounding_box()["y"] - MARGIN
        height = last["y"] + last["height"] + MARGIN - top
        clip = {"x": 0, "y": top, "width": WIDTH, "height": height}
        page.screenshot(path=out, full_page=True, clip=clip)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the folder that fit or demo wrote")
    parser.add_argument("--out", type=Path, default=PICTURE)
    arguments = parser.parse_args()
    photograph(json.loads((arguments.run / "report.json").read_bytes()), arguments.out)
    print(f"Wrote {arguments.out}")
