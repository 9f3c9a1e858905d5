"""Concepts, rules and the patients' symbolic map."""

import numpy as np
from matplotlib.figure import Figure

from pipeline_lib.plots.colours import OTHER, PALETTE, categorical
from pipeline_lib.report.figures.canvas import GUIDE, legend_below, new_figure, short
from pipeline_lib.report.results import EndpointResults, Results

RULES_SHOWN, MOST_POINTS, MOST_RULE_COLOURS = 6, 1000, 5
MARKERS = "os^DvP*Xph"


def composition(results: Results, name: str) -> Figure:
    shares = results.select("composition", map=name).pivot_table("share", "label", "concept", fill_value=0)
    concepts = results.concepts[name]
    shares = shares.reindex(columns=concepts, fill_value=0)
    figure, axes = new_figure(7, 1.0 + 0.3 * len(shares) + 0.2 * -(-len(concepts) // 4))
    starts = 100 * (shares[concepts].cumsum(axis=1) - shares[concepts])
    bars = [
        axes.barh(
            range(len(shares)), 100 * shares[each], left=starts[each], color=results.colours[each], edgecolor="white"
        )
        for each in concepts
    ]
    axes.set_yticks(
        range(len(shares)),
        [short(label or ("unlabelled" if len(shares) > 1 else "All slides"), 24) for label in shares.index],
    )
    axes.set(xlabel="Share of patches (%)", xlim=(0, 100))
    legend_below(figure, bars, concepts, 4)
    return figure


def amounts(results: Results, model: str, name: str, target: str) -> Figure:
    curves = results.select("amounts", model=model, map=name, target=target).groupby("concept", sort=False)
    figure, axes = new_figure(5.4, 2.9 + 0.2 * -(-len(curves) // 2))
    lines = [
        axes.plot(100 * curve["share"], 100 * curve["called"], "o-", markersize=3, color=results.colours[concept])[0]
        for concept, curve in curves
    ]
    for term in results.rows("headline_terms", model=model, map=name, target=target):
        if term["threshold"]:
            axes.axvline(100 * term["threshold"], **GUIDE | {"color": results.colours[term["concept"]]})
    axes.set(xlabel="Share of the patches (%)", ylabel=f"Called “{short(target, 20)}” (%)", ylim=(-3, 103))
    legend_below(
        figure, lines, [f"{short(concept, 20)} ({curve['slides'].iloc[0]} slides)" for concept, curve in curves], 2
    )
    return figure


def ranking(results: Results, model: str, name: str, label: str, cohort: str | None) -> Figure:
    best = results.select("cohort_rules", model=model, map=name, label=label, cohort=cohort).head(RULES_SHOWN)
    figure, axes = new_figure(5.4, 1.2 + 0.24 * len(best))
    places = np.arange(len(best))
    axes.hlines(places, best["low"], best["high"], color=PALETTE[0])
    axes.plot(best["mean_score"], places, "o", color=PALETTE[0])
    axes.plot(best["plain_mean"], places, "|", color="black", markersize=8)
    axes.set_yticks(places, [short(rule) for rule in best["rule"]])
    title = ("All slides" if label == "all" else f"Class {short(label, 20)}") + (
        f" of {short(cohort, 16)}" if cohort else ""
    )
    axes.set(
        xlabel="Alignment with the model",
        xlim=(min(0, best["low"].min(), best["plain_mean"].min()) - 0.02, 1.02),
        ylim=(len(best) - 0.5, -0.5),
    )
    axes.set_title(f"{title} ({best['slides'].iloc[0]})")
    return figure


def symbolic_map(results: EndpointResults, model: str, name: str, by: str) -> Figure:
    """A point links to its patient's slide with the most movement."""
    rules = results.select("rules", model=model, map=name).dropna(subset="rule")
    leading = (
        rules.sort_values("movement", ascending=False, kind="stable")
        .drop_duplicates("patient_id")
        .set_index("patient_id")
    )
    points = results.select("clusters", model=model, map=name).join(leading[["slide_id", "rule"]], on="patient_id")
    points = points.sample(min(MOST_POINTS, len(points)), random_state=0)
    values = points["cluster"].map("Cluster {}".format) if by == "cluster" else points[by].fillna("unlabelled")
    if by == "rule":
        colours = categorical(values.value_counts().index[:MOST_RULE_COLOURS].tolist())
    else:
        colours = (
            results.class_colours
            if by == "label"
            else categorical([f"Cluster {each}" for each in sorted(set(points["cluster"]))])
        )
    values = values.where(values.isin(list(colours)), "other")
    shown = [value for value in dict.fromkeys([*colours, "other"]) if (values == value).any()]
    numbers = results.slide_numbers
    figure, axes = new_figure(3.6, 3.1 + 0.19 * (len(shown) if by == "rule" else -(-len(shown) // 2)))
    for at, value in enumerate(shown):
        own = points[values == value]
        dots = axes.scatter(
            own["pc1"],
            own["pc2"],
            22,
            colours.get(value, OTHER),
            marker=MARKERS[at % len(MARKERS)],
            alpha=0.8,
            linewidths=0,
        )
        dots.set_urls([f"#slide={numbers[slide]}" for slide in own["slide_id"]])
    variance = results.grouping(model, name)["variance"]
    axes.set(
        xlabel=f"Component 1 ({variance[0]:.0%})",
        ylabel=f"Component 2 ({variance[1]:.0%})",
        title=f"By {by}",
        xticks=[],
        yticks=[],
    )
    legend_below(figure, axes.collections, shown, 1 if by == "rule" else 2)
    return figure


def dendrogram(results: EndpointResults, model: str, name: str) -> Figure:
    grouping = results.grouping(model, name)
    figure, (tree, silhouette) = new_figure(7, 2.4, ncols=2, width_ratios=[2.4, 1])
    tree.plot(
        np.transpose(grouping["dendrogram"]["x"]),
        np.transpose(grouping["dendrogram"]["y"]),
        color="#333333",
        linewidth=0.9,
    )
    if results.settings.cohort.method == "agglomerative":
        tree.axhline(grouping["dendrogram"]["cut"], **GUIDE)
    tree.set(xticks=[], xlabel="Patients", ylabel="Ward distance")
    counts = [int(k) for k in grouping["silhouettes"]]
    silhouette.plot(counts, list(grouping["silhouettes"].values()), "o-", color=PALETTE[0])
    silhouette.axvline(grouping["k"], **GUIDE)
    silhouette.set(xlabel="Clusters", ylabel="Silhouette", xticks=counts[:: 1 + len(counts) // 10])
    return figure
