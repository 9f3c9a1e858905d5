"""How well the models predict."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, precision_recall_curve, roc_curve

from pipeline_lib.metrics.intervals import per_patient, probability_columns
from pipeline_lib.plots.colours import PALETTE, categorical
from pipeline_lib.report.figures.canvas import GUIDE, legend_below, new_figure, short
from pipeline_lib.report.results import Results
from pipeline_lib.study.settings.training import title_of


def _patients(results: Results, model: str, cohort: str | None) -> pd.DataFrame:
    return per_patient(results.select("predictions", model=model, cohort=cohort, repeat=0), results.settings.classes)


def _curves(
    results: Results,
    cohort: str | None,
    x: str,
    y: str,
    curve: Callable[[pd.Series, pd.Series], tuple[np.ndarray, ...]],
    prefix: str = "p_",
    **style: str,
) -> Figure:
    figure, axes = new_figure()
    positive, models = results.settings.positive, results.settings.models
    for model in models:
        patients = _patients(results, model, cohort)
        axes.plot(
            *curve(patients["label"] == positive, patients[f"{prefix}{positive}"])[:2],
            color=results.model_colours[model],
            **style,
        )
    legend_below(figure, axes.lines, [title_of(model) for model in models], 2)
    axes.set(xlabel=x, ylabel=y, xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    return figure


def roc(results: Results, cohort: str | None) -> Figure:
    figure = _curves(results, cohort, "False positive rate", "True positive rate", roc_curve)
    figure.axes[0].plot([0, 1], [0, 1], **GUIDE)
    return figure


def precision_recall(results: Results, cohort: str | None) -> Figure:
    figure = _curves(
        results,
        cohort,
        "Recall",
        "Precision",
        lambda *given: precision_recall_curve(*given)[1::-1],
        drawstyle="steps-post",
    )
    figure.axes[0].axhline(
        (_patients(results, results.settings.models[0], cohort)["label"] == results.settings.positive).mean(), **GUIDE
    )
    return figure


def calibration(results: Results, cohort: str | None) -> Figure:
    figure = _curves(
        results,
        cohort,
        "Predicted probability",
        "Observed share",
        lambda *given: calibration_curve(*given, strategy="uniform")[::-1],
        "calibrated_",
        marker="o",
    )
    figure.axes[0].plot([0, 1], [0, 1], **GUIDE)
    return figure


def confusion(results: Results, model: str, cohort: str | None) -> Figure:
    classes, patients = results.settings.classes, _patients(results, model, cohort)
    called = patients[probability_columns(classes)].to_numpy().argmax(axis=1)
    counts = confusion_matrix(patients["label"].map(classes.index), called, labels=range(len(classes)))
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    figure, axes = new_figure(2.4 + 0.35 * len(classes), 2.0 + 0.35 * len(classes))
    axes.pcolormesh(*[np.arange(len(classes))] * 2, shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        axes.text(
            column, row, count, ha="center", va="center", color="white" if shares[row, column] > 0.55 else "black"
        )
    names = [short(name, 16) for name in classes]
    axes.set_xticks(range(len(classes)), names, rotation=45 * (len(classes) > 3))
    axes.set_yticks(range(len(classes)), names)
    axes.set(xlabel="Predicted", ylabel="True", title=title_of(model))
    axes.invert_yaxis()
    return figure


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
