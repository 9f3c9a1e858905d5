"""The Clever Hans audit: does a benign concept carry the signal, and does the signal travel with its patches?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import fisher_exact

from pipeline_lib.tables.values import name_key

COMMON_IN_SLIDES, COMMON_SHARE = 0.5, 0.1
SIGNIFICANT, SUSPICIOUS_SHARE = 0.05, 0.1


@dataclass(frozen=True)
class Subject:
    """A labelled slide, with what its own fold's model made of it."""

    slide_id: str
    patient_id: str
    fold: str
    site: str | None
    positive: bool
    called_positive: bool
    patches: dict[str, int]
    sufficient: frozenset[str]


def suspects(subjects: Sequence[Subject], concepts: Sequence[str], benign: Sequence[str]) -> dict[str, str]:
    """The concepts to audit, each with why: listed as benign or, failing a list, common in negative slides."""
    if listed := [name for name in concepts if name_key(name) in map(name_key, benign)]:
        return dict.fromkeys(listed, "listed as benign")
    negatives = [subject.patches for subject in subjects if not subject.positive]
    shares = {name: np.array([own.get(name, 0) / max(1, sum(own.values())) for own in negatives]) for name in concepts}
    common = [
        name
        for name, share in shares.items()
        if negatives and np.mean(share > 0) >= COMMON_IN_SLIDES and share.mean() >= COMMON_SHARE
    ]
    return dict.fromkeys(common, "common in negative slides")


def transfer(
    subjects: Sequence[Subject],
    concept: str,
    grafted: Callable[[Subject, Subject, str], tuple[float, bool]],
    *,
    most: int,
    seed: int,
) -> list[dict[str, Any]]:
    """Add a flagged slide's patches of the concept to a negative slide, then an unflagged slide's to the same.

    `grafted(recipient, donor, concept)` gives the probability and the call. All three slides are of one test fold, so
    the model saw none of them.
    """
    random, rows = np.random.default_rng(seed), []
    flagged = [subject for subject in subjects if subject.positive and concept in subject.sufficient]
    used: dict[str, int] = {}
    for donor in (flagged[at] for at in random.permutation(len(flagged))[:most]):
        peers = [subjects[at] for at in random.permutation(len(subjects))]
        peers = [peer for peer in peers if peer.fold == donor.fold and peer.patient_id != donor.patient_id]
        negatives = [peer for peer in peers if not peer.positive and not peer.called_positive]
        recipient = min(negatives, key=lambda peer: (peer.site != donor.site, used.get(peer.slide_id, 0)), default=None)
        unflagged = [
            peer
            for peer in peers
            if peer.patches.get(concept) and concept not in peer.sufficient and peer is not recipient
        ]
        if recipient is None or not unflagged:
            continue
        used[recipient.slide_id] = used.get(recipient.slide_id, 0) + 1
        control = min(
            unflagged,
            key=lambda peer: (
                not peer.positive,
                peer.site != donor.site,
                abs(peer.patches[concept] - donor.patches[concept]),
            ),
        )
        for arm, giver in (("flagged", donor), ("control", control)):
            probability, flipped = grafted(recipient, giver, concept)
            names = {"concept": concept, "arm": arm, "donor": giver.slide_id, "recipient": recipient.slide_id}
            rows.append(names | {"patches": giver.patches[concept], "probability": probability, "flipped": flipped})
    return rows


def verdict(subjects: Sequence[Subject], concept: str, transfers: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """`confirmed` if flagged patches flip more than control patches; `suspected` if the concept only suffices often."""
    holders = {
        side: [subject for subject in subjects if subject.positive == side and subject.patches.get(concept)]
        for side in (True, False)
    }
    flagged = {side: sum(concept in subject.sufficient for subject in group) for side, group in holders.items()}
    flips = {arm: sum(row["flipped"] for row in transfers if row["arm"] == arm) for arm in ("flagged", "control")}
    tried = len(transfers) // 2
    p_transfer = _more_often(flips["flagged"], tried, flips["control"], tried)
    p_flagged = _more_often(flagged[True], len(holders[True]), flagged[False], len(holders[False]))
    often = flagged[True] >= SUSPICIOUS_SHARE * len(holders[True]) and p_flagged < SIGNIFICANT
    return {
        "concept": concept,
        "verdict": "confirmed" if p_transfer < SIGNIFICANT else "suspected" if often else "no evidence",
        "positive_slides": len(holders[True]),
        "suffices_in_positive": flagged[True],
        "negative_slides": len(holders[False]),
        "suffices_in_negative": flagged[False],
        "transfers": tried,
        "flips": flips["flagged"],
        "control_flips": flips["control"],
        "p_transfer": p_transfer if tried else None,
    }


def _more_often(hits: int, count: int, other_hits: int, other_count: int) -> float:
    return float(fisher_exact([[hits, count - hits], [other_hits, other_count - other_hits]], "greater").pvalue)
