"""How well the models predict a number."""

from matplotlib.figure import Figure

from pipeline_lib.report.figures.canvas import GUIDE, new_figure, short
from pipeline_lib.report.results import EndpointResults
from pipeline_lib.study.settings.training import title_of

MOST_POINTS = 1500


def scatter(results: EndpointResults, model: str, cohort: str | None) -> Figure:
    patients = results.patients(model, cohort, repeat=0)
    points = patients.sample(min(MOST_POINTS, len(patients)), random_state=0)
    figure, axes = new_figure(3.4, 3.4)
    axes.scatter(points["value"], points["predicted"], 10, results.model_colours[model], alpha=0.5, linewidths=0)
    ends = patients[["value", "predicted"]].stack().agg(["min", "max"])
    axes.plot(ends, ends, **GUIDE)
    column = short(results.endpoint.record.settings.columns["value"], 24)
    axes.set(xlabel=f"True {column}", ylabel=f"Predicted {column}", title=title_of(model))
    return figure
