"""One self-contained HTML page about one or more runs.

A section is a function from a `Scope` to a `Section`; one with no parts is left out. To add one,
write a file such as `memory.py`, and put its function in `SECTIONS`:

    def section(scope: Scope) -> Section:
        memory = plots.Measure("memory, MB", lambda row: Estimate(known(row.peak_rss_mb)))
        groups = scope.rival_groups(lambda row: row.peak_rss_mb)
        charts = [plots.bars(scope, rivals, memory) for rivals in groups]
        return Section("Memory", charts, "In a fresh process.")

`document.py` has what a section can hold, and `plots.py` the usual charts. Give all text as it is:
the page escapes it, in charts too.
"""

import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path

from infer_bench.analysis.result import Result
from infer_bench.core.errors import Unsupported
from infer_bench.core.version import __version__
from infer_bench.reporting.cautions import of_model
from infer_bench.reporting.document import Section
from infer_bench.reporting.scope import Scope
from infer_bench.reporting.sections import (
    accuracy,
    caveats,
    cells,
    curves,
    distributions,
    hardware,
    input_pipeline,
    provenance,
    rescue,
    soak,
    speedup,
    traffic,
    verdict,
)
from infer_bench.reporting.sharing import shared_results, shortener_for
from infer_bench.store.ledger import sealed

OPENING = "<!doctype html>\n<!-- infer-bench report -->"
MakeSection = Callable[[Scope], Section]
SECTIONS: tuple[MakeSection, ...] = (
    rescue.section,
    speedup.across_runs,
    accuracy.section,
    speedup.section,
    curves.batches,
    hardware.threads,
    hardware.cpu_against_gpu,
    curves.concurrency,
    traffic.server,
    traffic.frames,
    soak.section,
    input_pipeline.section,
    distributions.section,
    cells.section,
    caveats.not_run,
    caveats.unsound,
    caveats.warnings,
    provenance.section,
)
# Their lines are each about several models, so they are made again for each model in the menu.
_MADE_FOR_EACH_MODEL = (rescue.section, caveats.not_run, caveats.unsound, caveats.warnings)


def render(results: Sequence[Result], more: Sequence[MakeSection] = ()) -> str:
    """`more` come after the verdict. Missing libraries raise Unsupported."""
    plotly = _plotly_js()
    import jinja2

    shortener = shortener_for(results)
    scope, here = Scope(shared_results(results, shortener)), Path(__file__).parent
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(here),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    makers = (verdict.section, *more, *SECTIONS)
    made = {make: section for make in makers if (section := make(scope)).parts}
    sections = list(made.values())
    models = dict.fromkeys(row.model for result in results for row in result.rows)
    narrowed = {
        model: Scope(shared_results([of_model(result, model) for result in results], shortener))
        for model in models
        if len(models) > 1
    }
    by_model = {
        section.title: {model: make(own) for model, own in narrowed.items()}
        for make, section in made.items()
        if make in _MADE_FOR_EACH_MODEL
    }
    pieces = environment.get_template("page.html").generate(
        scope=scope,
        sections=shortener.within(sections),
        by_model=shortener.within(by_model),
        version=__version__,
        style=(here / "page.css").read_text("utf-8"),
        script=(here / "page.js").read_text("utf-8"),
        plotly=plotly.read_text("utf-8") if any(each.cards for each in sections) else "",
    )
    return sealed("".join([OPENING, "\n", *pieces, "\n"]))


def _plotly_js() -> Path:
    """The file is found without importing plotly, which is slow."""
    spec = importlib.util.find_spec("plotly")
    if spec and spec.origin and importlib.util.find_spec("jinja2"):
        file = Path(spec.origin).parent / "package_data" / "plotly.min.js"
        if file.is_file():
            return file
    raise Unsupported("the page needs plotly and Jinja2. Get them: pip install plotly jinja2")
