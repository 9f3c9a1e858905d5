"""How well the models tell classes apart."""

from collections.abc import Callable
from typing import cast

import numpy as np
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, precision_recall_curve, roc_curve

from pipeline_lib.endpoints.classes.statistics import ClassStatistics
from pipeline_lib.metrics.curves import Curve, area, mean_curve
from pipeline_lib.report.figures.canvas import GUIDE, legend_below, new_figure, short
from pipeline_lib.report.results import EndpointResults
from pipeline_lib.study.settings.training import title_of

SQUARE = {"xlim": (-0.03, 1.03), "ylim": (-0.03, 1.03)}


def _mean_curves(
    results: EndpointResults, cohort: str | None, curve: Callable[[np.ndarray, np.ndarray], Curve], area_title: str
) -> Figure:
    figure, axes = new_figure(3.4, 2.9 + 0.2 * len(results.endpoint.models))
    statistics, labels = cast(ClassStatistics, results.statistics), []
    for model in results.endpoint.models:
        patients = results.patients(model, cohort)
        scored = [statistics.classes[number] for number in statistics.scored_classes(patients)]
        mean = mean_curve(
            [
                curve((fold["label"] == name).to_numpy(), fold[f"p_{name}"].to_numpy())
                for _, fold in patients.groupby(["repeat", "fold"], dropna=False)
                for name in scored
            ]
        )
        axes.plot(*mean, color=results.model_colours[model])
        labels.append(f"{short(title_of(model), 24)}: {area_title} {area(mean):.2f}")
    legend_below(figure, axes.lines, labels)
    axes.set(**SQUARE)
    return figure


def roc(results: EndpointResults, cohort: str | None) -> Figure:
    figure = _mean_curves(results, cohort, lambda truth, p: roc_curve(truth, p)[:2], "AUROC")
    figure.axes[0].set(xlabel="False positive rate", ylabel="True positive rate")
    figure.axes[0].plot([0, 1], [0, 1], **GUIDE)
    return figure


def _precision_steps(truth: np.ndarray, p: np.ndarray) -> Curve:
    """Each precision holds from the recall before it, as in the average precision."""
    precision, recall = (values[::-1] for values in precision_recall_curve(truth, p)[:2])
    return recall.repeat(2)[1:-1], precision[1:].repeat(2)


def precision_recall(results: EndpointResults, cohort: str | None) -> Figure:
    figure = _mean_curves(results, cohort, _precision_steps, "AUPRC")
    labels, endpoint = results.patients(results.endpoint.models[0], cohort)["label"], results.endpoint
    guessing = (labels == endpoint.positive).mean() if len(endpoint.classes) == 2 else 1 / labels.nunique()
    figure.axes[0].set(xlabel="Recall", ylabel="Precision")
    figure.axes[0].axhline(guessing, **GUIDE)
    return figure


def calibration(results: EndpointResults, cohort: str | None) -> Figure:
    figure, axes = new_figure(3.4, 2.9 + 0.2 * len(results.endpoint.models))
    positive, models = results.endpoint.positive, results.endpoint.models
    for model in models:
        patients = results.patients(model, cohort, repeat=0)
        observed, predicted = calibration_curve(patients["label"] == positive, patients[f"calibrated_{positive}"])
        axes.plot(predicted, observed, "o-", color=results.model_colours[model])
    legend_below(figure, axes.lines, [title_of(model) for model in models])
    axes.set(xlabel="Predicted probability", ylabel="Observed share", **SQUARE)
    axes.plot([0, 1], [0, 1], **GUIDE)
    return figure


def confusion(results: EndpointResults, model: str, cohort: str | None) -> Figure:
    classes, patients = results.endpoint.classes, results.patients(model, cohort, repeat=0)
    counts = confusion_matrix(patients["label"], patients["call"], labels=classes)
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
    axes.set(xlabel="Called", ylabel="True", title=title_of(model))
    axes.invert_yaxis()
    return figure
