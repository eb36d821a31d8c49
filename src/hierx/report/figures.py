"""The figures by name, and which of them a set of results can have."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure

from hierx.core.messages import InputError, choices
from hierx.core.results.record import Record
from hierx.report import fits, populations, units
from hierx.report.canvas import STYLE
from hierx.report.display import Display

FORMATS = ("pdf", "svg", "png")
LISTS = ("analyses", "columns", "parameters", "populations", "units")  # options in which one name can stand alone


class Entry(NamedTuple):
    title: str
    draw: Callable[..., Figure]  # its docstring is the caption
    applies: Callable[[Display], object]

    @property
    def caption(self) -> str:
        return inspect.getdoc(self.draw) or ""


def _has(table: str) -> Callable[[Display], int]:
    return lambda shown: len(shown.table(table))


FIGURES = {
    "ranking": Entry("Ranking", populations.ranking, _has("ranking")),
    "p_values": Entry("Cross-validation p-values", populations.p_values, _has("cv")),
    "inclusion": Entry("Inclusion of covariates", populations.inclusion, _has("inclusion")),
    "variance": Entry("Variance decomposition", populations.variance, _has("variance")),
    "shrinkage": Entry("Shrinkage", populations.shrinkage, _has("variance")),
    "fits": Entry("Data and fits", fits.fits, fits.with_curves),
    "observed_predicted": Entry("Observed against predicted", fits.observed_predicted, fits.with_curves),
    "residuals": Entry("Residuals", fits.residuals, fits.with_curves),
    "predictive_check": Entry("Visual predictive check", fits.predictive_check, _has("predictive")),
    "intervals": Entry("Estimates and intervals", units.intervals, lambda shown: shown.analyses),
    "densities": Entry("Posterior densities", units.densities, units.with_draws),
    "histogram": Entry(
        "The cohort",
        units.histogram,
        lambda shown: len(shown.results.plot_tables["covariates"]) >= 5 and shown.analyses,
    ),
    "covariates": Entry(
        "Parameters against covariates",
        units.covariates,
        lambda shown: shown.analyses and units.plottable_covariates(shown),
    ),
    "traces": Entry("Traces", populations.traces, lambda shown: shown.populations),
}


def available(results: Record) -> list[str]:
    shown = Display(results)
    return [name for name, entry in FIGURES.items() if entry.applies(shown)]


def draw(results: Record, name: str, **options: Any) -> Figure:
    shown = Display(results)
    if name not in FIGURES or not FIGURES[name].applies(shown):
        raise InputError(f"these results have no figure {name!r}. {choices(name, available(results))}")
    known = list(inspect.signature(FIGURES[name].draw).parameters)[1:]
    for option, value in options.items():
        if option not in known:
            raise InputError(f"the figure {name!r} has no option {option!r}. {choices(option, known)}")
        if option in LISTS and isinstance(value, str | int):
            options[option] = [value]
    with matplotlib.rc_context(STYLE):
        return FIGURES[name].draw(shown, **options)


@contextmanager
def _saving(text_as_text: bool) -> Iterator[None]:
    fonts: dict[Any, Any] = {
        "svg.fonttype": "none" if text_as_text else "path",
        "svg.hashsalt": "hierx",
        "pdf.fonttype": 42,
        "savefig.bbox": None,
    }
    with matplotlib.rc_context(STYLE | fonts), warnings.catch_warnings():
        if text_as_text:  # the viewer's fonts supply what matplotlib's lack
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def save(figure: Figure, destination: Path | IO[bytes], format: str) -> None:
    """The same figure gives the same bytes, and its text stays editable."""
    undated = {"svg": dict.fromkeys(["Date", "Creator", "Format", "Type"]), "pdf": {"CreationDate": None}}
    with _saving(text_as_text=format == "svg"):
        figure.savefig(destination, format=format, dpi=150, metadata=undated.get(format))


def save_figures(results: Record, folder: Path, format: str) -> list[Path]:
    if format not in FORMATS:
        raise InputError(f"figures cannot be saved as {format!r}. {choices(format, FORMATS)}")
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{name}.{format}" for name in available(results)]
    for path in paths:
        save(draw(results, path.stem), path, format)
    return paths
