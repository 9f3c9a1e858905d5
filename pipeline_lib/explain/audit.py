"""The Clever Hans audit: do the patches of a concept that should not matter carry the label from slide to slide?

Donors are chosen by their true label. Chosen by the model's own call, they would confirm a shortcut in any model.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from pipeline_lib.tables.writing import Rows

CONFIRMED, SUSPECTED, NO_EVIDENCE = "confirmed", "suspected", "no evidence"
CONFIRMED_BELOW, SUSPECTED_BELOW = 0.01, 0.05
SMALLEST_GAIN = 0.02
"""In probability. A difference that is consistent but moves no answer is no shortcut."""


@dataclass(frozen=True)
class Subject:
    """A labelled slide, with what its own fold's model made of it."""

    slide_id: str
    patient_id: str
    fold: int
    positive: bool
    called_positive: bool
    patches: dict[str, int]
    sufficient: frozenset[str]
    """The concepts that alone give a positive call."""


class Graft(NamedTuple):
    log_odds: float
    called_positive: bool


Grafting = Callable[[Subject, Subject, str, int], Graft]
"""The model's answer to a recipient, with so many of a donor's patches of a concept added."""


def audit(
    subjects: Sequence[Subject], concepts: Sequence[str], graft: Grafting, *, most: int, seed: int
) -> dict[str, Rows]:
    """The rows of `shortcuts` and of `transfers`. The verdicts allow for the number of concepts."""
    from scipy.stats import wilcoxon  # slow to import, and the report needs only the verdicts' names

    rows: dict[str, Rows] = {"shortcuts": [], "transfers": []}
    for concept in concepts:
        log_odds, flips = defaultdict(list), Counter[str]()
        for pair, (recipient, *donors) in zip(range(most), _pairs(subjects, concept, np.random.default_rng(seed))):
            count = min(donor.patches[concept] for donor in donors)
            for arm, donor in zip(("positive", "control"), donors):
                answer = graft(recipient, donor, concept, count)
                flipped = answer.called_positive and not recipient.called_positive
                log_odds[arm].append(answer.log_odds)
                flips[arm] += flipped
                rows["transfers"].append(
                    {
                        "concept": concept,
                        "pair": pair + 1,
                        "arm": arm,
                        "donor": donor.slide_id,
                        "recipient": recipient.slide_id,
                        "patches": count,
                        "probability": expit(answer.log_odds),
                        "flipped": flipped,
                    }
                )
        positive, control = np.array(log_odds["positive"]), np.array(log_odds["control"])
        p = wilcoxon(positive, control, alternative="greater").pvalue if (positive != control).any() else np.nan
        gain = np.mean(expit(positive) - expit(control)) if len(positive) else np.nan
        rows["shortcuts"].append(
            {
                "concept": concept,
                "verdict": _verdict(p * len(concepts), gain),
                **_sufficiency(subjects, concept),
                "transfers": len(positive),
                "flips": flips["positive"],
                "control_flips": flips["control"],
                "probability_gain": gain,
                "p_transfer": p,
            }
        )
    return rows


def _pairs(subjects: Sequence[Subject], concept: str, random: np.random.Generator) -> Iterator[tuple[Subject, ...]]:
    """A negative recipient, a positive donor and a negative donor, all of one test fold. No patient donates twice."""
    shuffled = [subjects[row] for row in random.permutation(len(subjects))]
    donated, received = set[str](), Counter[str]()
    for donor in shuffled:
        if not donor.positive or not donor.patches.get(concept) or donor.patient_id in donated:
            continue
        negatives = [
            peer
            for peer in shuffled
            if peer.fold == donor.fold and not peer.positive and peer.patient_id != donor.patient_id
        ]
        controls = [peer for peer in negatives if peer.patches.get(concept) and peer.patient_id not in donated]
        if not controls:
            continue
        control = min(controls, key=lambda peer: abs(peer.patches[concept] - donor.patches[concept]))
        recipients = [peer for peer in negatives if peer.patient_id != control.patient_id]
        if recipients:
            recipient = min(recipients, key=lambda peer: (peer.called_positive, received[peer.slide_id]))
            donated |= {donor.patient_id, control.patient_id}
            received[recipient.slide_id] += 1
            yield recipient, donor, control


def _verdict(corrected_p: float, gain: float) -> str:
    if gain >= SMALLEST_GAIN and corrected_p < SUSPECTED_BELOW:
        return CONFIRMED if corrected_p < CONFIRMED_BELOW else SUSPECTED
    return NO_EVIDENCE


def _sufficiency(subjects: Sequence[Subject], concept: str) -> dict[str, int]:
    counts = {}
    for side, positive in (("positive", True), ("negative", False)):
        holders = [subject for subject in subjects if subject.positive == positive and subject.patches.get(concept)]
        counts[f"{side}_slides"] = len(holders)
        counts[f"suffices_in_{side}"] = sum(concept in subject.sufficient for subject in holders)
    return counts
