"""Survival curves, hazard ratios and the permutation null."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from pipeline_lib.cohort.analysis import COMPOSITION
from pipeline_lib.plots.colours import OTHER, PALETTE
from pipeline_lib.report.figures.canvas import GUIDE, new_figure, short
from pipeline_lib.report.results import EndpointResults, Results
from pipeline_lib.study.settings.training import title_of

MOST_CENSOR_MARKS = 300


def grouping_title(grouping: str) -> str:
    model, _, name = grouping.partition("/")
    return f"{model.capitalize() if model == COMPOSITION else title_of(model)} on {name}" if name else "True label"


def kaplan_meier(results: EndpointResults, grouping: str, cohort: str | None, by: str) -> Figure:
    curves = results.select("kaplan_meier", grouping=grouping, cohort=cohort, by=by)
    positive = short(str(results.endpoint.positive), 16)
    names = [f"{positive}-like" if grouping != "label" and by == "group" else positive, "Rest"]
    title = grouping_title(grouping) if by == "group" else "True label, on the same patients"
    return _two_curves(curves, names, title, results.settings.cohort.time_unit)


def risk_groups(results: EndpointResults, model: str, cohort: str | None) -> Figure:
    curves = results.select("risk_groups", model=model, cohort=cohort)
    names = [name.capitalize() for name in reversed(results.endpoint.classes)]
    curves = curves.assign(in_group=curves["call"] == results.endpoint.positive)
    return _two_curves(curves, names, title_of(model), results.settings.cohort.time_unit)


def _two_curves(curves: pd.DataFrame, names: list[str], title: str, unit: str) -> Figure:
    figure, (axes, counts) = new_figure(4.4, 3.5, nrows=2, height_ratios=[6, 1], sharex=True)
    last = max(curves["time"].max(), 1e-9)
    ticks = [tick for tick in MaxNLocator(5).tick_values(0, last) if 0 <= tick <= last]
    for row, (inside, colour) in enumerate(((True, PALETTE[5]), (False, PALETTE[0]))):
        curve = curves[curves["in_group"] == inside]
        steps = curve[(curve["survival"].diff() != 0) | (curve["time"] == curve["time"].max())]
        axes.step(
            steps["time"],
            steps["survival"],
            where="post",
            color=colour,
            linestyle="-" if inside else (0, (5, 1)),
            label=names[row],
        )
        axes.fill_between(
            steps["time"], steps["low"], steps["high"], step="post", color=colour, alpha=0.13, linewidth=0
        )
        if len(marks := curve[curve["censored"] > 0]) <= MOST_CENSOR_MARKS:
            axes.plot(marks["time"], marks["survival"], "|", color=colour, markersize=4, markeredgewidth=0.7)
        for tick in ticks:
            counts.text(tick, row, next(iter(curve["at_risk"][curve["time"] >= tick]), 0), ha="center", va="center")
    axes.set(
        ylabel="Survival",
        ylim=(0, 1.03),
        xlim=(-0.05 * last, 1.03 * last),
        xticks=ticks,
        xlabel=f"Time ({unit})" if unit else "Time",
    )
    axes.set_title(title)
    axes.tick_params(labelbottom=True)
    axes.legend(loc="best")
    counts.set_yticks([0, 1], names)
    counts.set(ylim=(1.5, -0.5), frame_on=False)
    counts.set_title("At risk", loc="left", fontweight="normal", pad=2)
    counts.tick_params(length=0, labelbottom=False)
    return figure


def hazard_ratios(rows: list[dict[str, Any]]) -> Figure:
    figure, axes = new_figure(5.6, 0.9 + 0.3 * len(rows))
    places, (ratio, low, high) = (
        np.arange(len(rows)),
        ([row[name] for row in rows] for name in ("hazard_ratio", "low", "high")),
    )
    axes.hlines(places, low, high, color=PALETTE[0])
    axes.plot(ratio, places, "s", color=PALETTE[0])
    axes.axvline(1, **GUIDE)
    axes.set(xscale="log", xlabel="Hazard ratio, with 95 % interval", ylim=(len(rows) - 0.5, -0.5))
    ticks = [tick for tick in 2.0 ** np.arange(-6, 7) if min(*low, 1) / 2 < tick < max(*high, 1) * 2]
    axes.set_xticks(ticks, [f"{tick:.2g}" for tick in ticks])
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_yticks(places, [short(grouping_title(row["grouping"])) for row in rows])
    return figure


def permutation_null(results: Results, row: dict[str, Any]) -> Figure:
    bins = results.select("permutation_null", grouping=row["grouping"], cohort=row["cohort"])
    figure, axes = new_figure(3.0, 3.5)
    axes.stairs(bins["draws"], [*bins["z_from"], bins["z_to"].iloc[-1]], fill=True, color=OTHER)
    axes.axvline(row["z"], color=PALETTE[5], label=f"Observed: {row['z']:.2f}")
    axes.set(xlabel="Cox z", ylabel="Draws", title="Random groups of the same kind")
    axes.margins(y=0.15)
    axes.legend(loc="upper right", frameon=True, edgecolor="white", framealpha=1)
    return figure
