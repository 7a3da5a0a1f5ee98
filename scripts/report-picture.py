#!/usr/bin/env python3
"""Save the top of a run's page as a picture. Needs the dev extra, and Chromium on PATH."""

import argparse
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

from infer_bench.commands.report.output import HTML
from infer_bench.commands.report.runs import read_all
from infer_bench.core.errors import InferBenchError

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", type=Path)
parser.add_argument("picture", type=Path, help="such as docs/report.png")
parser.add_argument("--sections", type=int, default=3, help="how many, from the top (default: 3)")
parser.add_argument("--dark", action="store_true")
options = parser.parse_args()

chromium = shutil.which("chromium") or shutil.which("chromium-browser")
if not chromium:
    sys.exit("chromium is not on PATH. Install it")
try:
    html = HTML(read_all([options.run], Path(), {}))
except InferBenchError as error:
    sys.exit(str(error))
with sync_playwright() as playwright:
    tab = playwright.chromium.launch(executable_path=chromium).new_page(
        viewport={"width": 1100, "height": 4000},
        device_scale_factor=1.5,
        color_scheme="dark" if options.dark else "light",
    )
    tab.set_content(html)
    shown = tab.locator("section").all()[: options.sections]
    for figure in (each for section in shown for each in section.locator("figure:visible").all()):
        figure.and_(tab.locator("[data-drawn]")).wait_for()
    last = shown[-1].bounding_box()
    clip = {"x": 0, "y": 0, "width": 1100, "height": last["y"] + last["height"] + 14}
    tab.screenshot(path=options.picture, clip=clip)
