"""Render the HTML page, and the files of its figures and tables."""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import jinja2
import matplotlib

from tenuto.analysis.render import summary_charts, tables, task_charts
from tenuto.analysis.render.chart import Chart
from tenuto.analysis.render.output import GENERATOR, Output
from tenuto.analysis.render.style import PDF_RC, RC, assign_styles
from tenuto.analysis.render.table import Table, format_cell
from tenuto.analysis.report import Report

_BAND_CAPTION = "Lines are means over seeds, and bands are 95% intervals from Student's t."
# The rcParams and metadata of each format. Omitting the date makes the files reproducible.
_IMAGE_FORMATS: dict[str, tuple[Any, Any]] = {
    "pdf": (PDF_RC, {"CreationDate": None}),
    "svg": ({}, {"Date": None}),
}


class Section(NamedTuple):
    title: str
    about: str = ""
    charts: Iterable[Chart | None] = ()
    tables: Iterable[Table] = ()


class EmbeddedImage(NamedTuple):
    name: str
    title: str
    data_url: str
    wide: bool


def _build_sections(report: Report) -> Iterator[Section]:
    arm_styles = assign_styles({r.arm: r.runs[0].setup.get("method") for r in report.results})
    family_styles = assign_styles({r.family: r.runs[0].setup.get("method") for r in report.results})

    def plot_each_task(plot: Any) -> Iterator[Chart | None]:
        return (plot(results, arm_styles) for results in report.tasks.values())

    yield Section(
        "Coverage", "", summary_charts.plot_coverage(report), [tables.build_coverage_table(report)]
    )
    yield Section(
        "Results", tables=[tables.build_results_table(report), tables.build_problems_table(report)]
    )
    yield Section(
        "Published",
        "These are the papers' figures, not measured here.",
        (),
        tables.build_published_tables(report),
    )
    yield Section("Learning", _BAND_CAPTION, plot_each_task(task_charts.plot_learning_curves))
    yield Section(
        "Wall-clock time",
        "With compilation, and without evaluation. It compares fairly only on one machine.",
        plot_each_task(task_charts.plot_wall_clock),
    )
    auc_caption = "The mean of the evaluation curve, up to the step of the results."
    yield Section(
        "Across tasks",
        f"{tables.describe_scores(report)} Bars are 95% intervals, whose methods the tables give. "
        "The profile's bands are Wilson's.",
        [
            chart
            for plot in (
                summary_charts.plot_aggregates,
                summary_charts.plot_improvement,
                summary_charts.plot_profiles,
            )
            for chart in plot(report, arm_styles)
        ],
        [
            tables.build_scores_table(
                report, report.returns, "scores", "Normalised return", "The last return."
            ),
            tables.build_scores_table(report, report.aucs, "auc", "Normalised AUC", auc_caption),
            tables.build_aggregates_table(report),
            tables.build_improvement_table(report),
        ],
    )
    yield Section(
        "Switching",
        "Return against how often and how far an action changes. Small marks are seeds, large ones "
        "are means, and bars are 95% intervals. A line joins the settings of one method.",
        (
            plot(results, family_styles | arm_styles)
            for results in report.tasks.values()
            for plot in (task_charts.plot_switch_rate, task_charts.plot_afr)
        ),
    )
    yield Section(
        "Repeating",
        "While training: SNAP's probability of repeating, and for other methods the share of steps "
        f"that kept the last value. {_BAND_CAPTION}",
        plot_each_task(task_charts.plot_repeat_probability),
    )
    yield Section(
        "An episode",
        "The start of an episode of each arm's first seed at its last evaluation, with a lane per "
        "action dimension.",
        plot_each_task(task_charts.plot_raster),
    )
    yield Section("Settings", tables=[tables.build_settings_table(report)])


def write_page(report: Report, output: Output) -> None:
    file_names = {}

    def add_file(name: str, data: bytes) -> None:
        file_names[name] = output.add_file(name, data)

    def render_chart(chart: Chart) -> EmbeddedImage:
        name = chart.data.name
        for image_format, (rc_params, metadata) in _IMAGE_FORMATS.items():
            with matplotlib.rc_context(rc_params):
                chart.figure.savefig(image := io.BytesIO(), format=image_format, metadata=metadata)
            add_file(f"{name}.{image_format}", image.getvalue())
        add_file(f"{name}.csv", chart.data.csv().encode())
        data_url = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
        return EmbeddedImage(name, chart.data.title, data_url, chart.wide)

    sections = []
    with matplotlib.rc_context(RC), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page uses the browser's fonts
        for section in _build_sections(report):
            images = [render_chart(chart) for chart in section.charts if chart]
            nonempty_tables = [table for table in section.tables if table.rows]
            for table in nonempty_tables:
                add_file(f"{table.name}.csv", table.csv().encode())
                add_file(f"{table.name}.tex", table.to_latex().encode())
            if images or nonempty_tables:
                sections.append((section, images, nonempty_tables))
    add_file("curves.csv", tables.build_curves_table(report).csv().encode())
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    page = template.render(
        report=report,
        sections=sections,
        cell_parts=format_cell,
        files=quote(output.directory.name),
        file_names=file_names,
        generator=GENERATOR,
        runs=sum(len(result.runs) for result in report.results),
    )
    output.write_files(page.encode())
