"""Store the finished runs under studies/, then redraw every figure and table from the curves."""

import matplotlib

from benchmarks import pixel_curves
from benchmarks.jobs import ROOT
from benchmarks.results import picture
from benchmarks.results.page import get_figure_path, render_page
from benchmarks.results.sets import RESULT_SETS, RESULTS_DIRECTORY, build_report
from benchmarks.results.store import store_curves
from tenuto.analysis.render.style import RC, assign_styles
from tenuto.analysis.render.task_charts import plot_learning_curves

DOCS_DIRECTORY = ROOT / "docs"

if __name__ == "__main__":
    for result_set in RESULT_SETS.values():
        for study in result_set.studies:
            store_curves(RESULTS_DIRECTORY / f"{study}.toml")
    picture.store_episode()
    pixel_curves.draw_pixel_curves(DOCS_DIRECTORY / "figures/pixels.csv")
    with matplotlib.rc_context(RC):
        picture.draw_episode().savefig(DOCS_DIRECTORY / "figures/holding.png", dpi=130)
        for name, result_set in RESULT_SETS.items():
            arm_styles = assign_styles(dict.fromkeys(result_set.arms))
            for task, results in build_report(name).tasks.items():
                figure = plot_learning_curves(results, arm_styles).figure
                figure.savefig(
                    DOCS_DIRECTORY / get_figure_path(name, task), metadata={"Date": None}
                )
    page = DOCS_DIRECTORY / "results.md"
    page.write_text(render_page(page.read_text("utf-8")), "utf-8")
