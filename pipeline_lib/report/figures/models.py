"""How the models learnt, and how faithful their heatmaps are."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pipeline_lib.plots.colours import PALETTE, categorical
from pipeline_lib.report.figures.canvas import legend_below, new_figure
from pipeline_lib.report.results import Results
from pipeline_lib.study.settings.training import title_of


def learning_curves(results: Results, model: str) -> Figure:
    figure, axes = new_figure()
    lines = []
    for _, curve in results.select("learning_curves", model=model, repeat=0).groupby("fold"):
        epochs = np.arange(len(curve)) + 1
        lines = [
            axes.plot(epochs, curve[column], color=colour, linewidth=1, alpha=0.8)[0]
            for column, colour in zip(("training_loss", "validation_loss"), PALETTE)
        ]
    legend_below(figure, lines, ["Training", "Validation"], 2)
    axes.set(xlabel="Epoch", ylabel="Loss", title=title_of(model))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def dropping(results: Results, model: str) -> Figure:
    figure, axes = new_figure()
    rows, colours = (results.rows("faithfulness", model=model), categorical(["relevance", "attention", "random"]))
    for row in rows:
        curve = results.select("dropping_curves", model=model, order=row["order"])
        axes.plot(curve["percent_dropped"], curve["probability"], color=colours[row["order"]])
    legend_below(figure, axes.lines, [f"{row['order'].capitalize()}: AUPC {row['aupc']:.2f}" for row in rows])
    axes.set(xlabel="Patches dropped (%)", ylabel="Probability", ylim=(-0.03, 1.03), title=title_of(model))
    return figure
