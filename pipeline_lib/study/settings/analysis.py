"""Settings of `explain`, `cohort`, `report` and `package`."""

from typing import Any, Literal

from pydantic import Field, model_validator

from pipeline_lib.study.settings.base import Names, Section, Share

PAPER_CONVENTIONS = {"score": "logit", "absent": "zero", "weighting": "equal"}


class ExplainSettings(Section):
    """Symb-xMIL, its checks and the heatmaps."""

    conventions: Literal["slidelogic", "paper"] = "slidelogic"
    """`paper` makes `score: logit`, `absent: zero` and `weighting: equal` the defaults."""
    score: Literal["log_odds", "logit", "probability"] = "log_odds"
    """The model's score for a sub-bag."""
    absent: Literal["drop", "zero"] = "drop"
    """Sub-bags that are empty because a slide lacks a concept are left out, or scored 0."""
    weighting: Literal["movement", "equal"] = "movement"
    """How slides count in the cohort's ranking: by the range of their sub-bags' probabilities, or equally."""
    method: Literal["direct", "harsanyi"] = "direct"
    """Correlate queries with the scores, or with their Harsanyi dividends."""
    negation: bool = True
    """Include queries and headlines with NOT."""
    max_atoms: int = Field(3, ge=1, le=3)
    """Most concepts in a built-in query or a headline."""
    queries: Names = []
    """Your own formulas. Each joins every map that has its concepts."""
    benign: Names = []
    """Concepts that should say nothing about the label. Only these are audited for shortcuts."""
    shuffles: int = Field(19, ge=0, le=9999)
    """Shuffles of the concepts among the patches, per slide. 19 is the fewest that can reach p = 0.05."""
    resamples: int = Field(8, ge=0, le=9999)
    """Resamples of the patches, per slide."""
    check_patches: int = Field(512, ge=16)
    """Shuffles and resamples use about this many of a slide's patches, and changes of amounts half as many."""
    transfers: int = Field(50, ge=0)
    """Most pairs of donors for each concept in the shortcut audit."""
    faithfulness_slides: int = Field(20, ge=0)
    """Slides on which heatmaps are scored by patch dropping."""

    @model_validator(mode="before")
    @classmethod
    def _paper(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.get("conventions") == "paper":
            return PAPER_CONVENTIONS | value
        return value


class CohortSettings(Section):
    """Patient groups and survival."""

    method: Literal["agglomerative", "kmeans"] = "agglomerative"
    """Ward's linkage, or k-means."""
    k: int | None = Field(None, ge=2, le=50)
    """Number of clusters. Default: the best silhouette up to `max_k`."""
    max_k: int = Field(8, ge=2, le=50)
    """The largest number of clusters tried."""
    standardise: bool = True
    """Scale each query's scores to unit variance."""
    only: str | None = None
    """Cluster the patients of this class only."""
    positive_share: Share | None = None
    """A cluster above this share of positives is positive-like. Default: twice the cohort's odds."""
    permutations: int = Field(5000, ge=1, le=1_000_000)
    """Draws of the composition-matched permutation test."""
    direction: Literal["two-sided", "protective", "harmful"] = "two-sided"
    """What you expected of the positive-like group before you saw the results."""
    adjust: Names = []
    """Columns for which a further Cox model is adjusted."""
    compare: Names = []
    """Columns to compare between the groups and to cross with the clusters."""
    event_values: Names = []
    """The values of `event` that mean an event, where the coding is not plain."""
    censored_values: Names = []
    """The values of `event` that mean none, where that is not plain either."""
    time_unit: str = ""
    """The unit of `time`, for the axes."""


class ReportSettings(Section):
    """The report."""

    title: str = "SlideLogic study"
    """The heading."""
    synthetic: bool = False
    """Say on the page that the data are generated."""
    geojson: bool = True
    """Write each slide's concepts and heatmaps for QuPath."""


class PackagingSettings(Section):
    """What `snakemake package` writes."""

    intended_use: str = "Research only, such as external validation. It is not a medical device."
    """For the model card."""
    licence: str = ""
    """The terms on which you share the models, for the model card."""
    prototype_pictures: bool = False
    """Include a picture of each prototype. These are patches of your patients' slides."""
