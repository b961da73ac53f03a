"""Convert checkpoints of earlier formats.

A migration works on the decoded document and spells out every key, so it does not depend on today's structs.
"""

import re
from typing import Any

import numpy as np

from clicktide.storage.versioning import Document, Migration

_FORMAT_1_OBJECTIVE = re.compile(r"from (\S+), window (\d+), wait (\d+), keep_negatives (\S+), amount (.*)")
_FORMAT_1_NMF_ARRAYS = (
    *("user_entries", "user_values", "user_lengths", "user_factors"),
    *("item_ids", "item_factors", "item_projections"),
    *("user_gram", "item_gram", "counters"),
)


_OCTAVE_COUNT = 24
_JOIN_COUNTER_COUNT = 10
_SCAN_VECTOR_SIZE = 18


def migrate_format_1(checkpoint: Document) -> Document:
    """Return a checkpoint of releases 0.1.0 and 0.2.0 in format 2.

    Format 1 kept the click's state at the top level of `learner`, and encoded objectives' settings and counts as text.
    It charged all of an impression's exposure at `wait`, and had no delay curve.
    """
    checkpoint["recipe"] = _migrate_fingerprint(checkpoint["recipe"])
    checkpoint["learner"] = _migrate_learner(checkpoint["learner"], checkpoint["recipe"])
    for log in checkpoint["positions"].values():
        partitions = log["cursors"].values()
        for owner in [log, *partitions, *(extent for partition in partitions for extent in partition["extents"])]:
            if owner["counts"] is not None:
                owner["counts"] = _migrate_row_counts(owner["counts"])
    return checkpoint


def _migrate_fingerprint(fingerprint: Document) -> Document:
    descriptions = fingerprint.get("objectives", {})
    fingerprint["objectives"] = list(descriptions)
    for name, description in descriptions.items():
        log_name, window, wait, keep_negatives, amount = _FORMAT_1_OBJECTIVE.findall(description)[0]
        fingerprint[f"objectives.{name}.log"] = log_name
        fingerprint[f"objectives.{name}.window"] = int(window)
        fingerprint[f"objectives.{name}.wait"] = int(wait)
        fingerprint[f"objectives.{name}.keep_negatives"] = float(keep_negatives)
        fingerprint[f"objectives.{name}.amount"] = None if amount == "None" else amount
    return fingerprint


def _migrate_row_counts(counts: dict[str, int]) -> Document:
    migrated: Document = {"other_events": {}, "late_other_events": {}}
    for key, count in counts.items():
        if key.startswith("not "):
            migrated["other_events"][key.removeprefix("not ")] = count
        elif key.startswith("late, not "):
            migrated["late_other_events"][key.removeprefix("late, not ")] = count
        else:
            migrated["out_of_range" if key == "absurd" else key] = count
    return migrated


def _migrate_learner(learner: Document, fingerprint: Document) -> Document:
    ranker = learner.pop("ranker")
    nmf = learner.pop("nmf")
    nmf["arrays"] = dict(zip(_FORMAT_1_NMF_ARRAYS, nmf["arrays"], strict=False))
    objectives = {"click": learner, **learner.pop("objectives", {})}
    outages = {name: objective.pop("gaps") for name, objective in objectives.items()}
    for name, objective in objectives.items():
        _migrate_objective(objective, fingerprint["join.window" if name == "click" else f"objectives.{name}.window"])
        vector = _decode_array(outages[name]["vector"])
        outages[name]["vector"] = np.pad(vector, (0, _SCAN_VECTOR_SIZE - len(vector)))
    excluded = outages["click"]["excluded"]
    return {"outages": outages, "objectives": objectives, "ranker": ranker, "nmf": nmf, "excluded": excluded}


def _migrate_objective(objective: Document, window: int) -> None:
    learned_until = objective["learned_until"]
    objective["capture"] = _migrate_coverage(objective["capture"], window, learned_until)
    _migrate_validation_sample(objective["recent"])
    if totals := objective["counts"]["totals"]:
        totals += [0] * (_JOIN_COUNTER_COUNT - len(totals))
    if objective["logistic"]:
        objective["logistic"]["clock"] = _migrate_counters(objective["logistic"]["clock"])
    if learned_until:  # exposure accrues only once the whole curve has been measured, so that predictions do not jump
        objective["examples"] = {"exposure": {"accrual_start": learned_until + 3 * window // 2 + 600}}


def _migrate_counters(encoded: Document) -> Any:
    """Add the exposure before the first click. Release 0.1.0 also lacked the flag for that click, and never waited."""
    counters = _decode_array(encoded).tolist()
    example_count = counters[3]
    has_click = counters[5] if len(counters) > 5 else example_count > 0
    return np.array([*counters[:5], has_click, example_count << 20], np.int64)


def _migrate_coverage(coverage: Document, window: int, learned_until: int) -> Document:
    """Format 1 counted delays in octaves, and its sample had no features. The sample's counts are kept."""
    octave_counts = _decode_array(coverage["faded"])[:_OCTAVE_COUNT].copy()
    if coverage["sample"]:
        now = coverage["estimates"][-1][0] if coverage["estimates"] else learned_until
        ages = now - _decode_array(coverage["sample"]["second"]).astype(np.int64)
        delays = _decode_array(coverage["sample"]["delay"])
        for octave in range((86_400 // window).bit_length() - 1):
            observed_delays = delays[ages > window << (octave + 1)]
            octave_counts[octave] += [np.count_nonzero(observed_delays <= window << (octave + end)) for end in (0, 1)]
    counts = [(0.0, 0.0)]
    for start_count, end_count in octave_counts:
        bin_count = (end_count - start_count) / 4
        counts += [(bin_count, start_count + quarter * bin_count) for quarter in range(1, 5)]
    return {
        "impressions": {"sampler": {"threshold": coverage["key_limit"], "shift": 32}},
        "counts": np.array(counts),
        "started": coverage["started"],
        "estimates": coverage["estimates"],
    }


def _migrate_validation_sample(sample: Document) -> None:
    """Every impression had an exposure of 1. A click after `wait` had no logit, and gets the mean of the others."""
    for stratum in sample.values():
        stratum["sampler"] = {"threshold": stratum.pop("limit"), "shift": 0}
    for rows in filter(None, sample["impressions"]["runs"]):
        rows["exposure"] = np.ones(rows["key"]["shape"], np.float32)
    click_runs = list(filter(None, sample["clicks"]["runs"]))
    logits = np.concatenate([[], *(_decode_array(rows["logit"]) for rows in click_runs)])
    known_logits = logits[~np.isnan(logits)]
    for rows in click_runs:
        rows["logit"] = np.nan_to_num(_decode_array(rows["logit"]), nan=known_logits.sum() / max(len(known_logits), 1))


def _decode_array(encoded: Document) -> Any:
    return np.frombuffer(encoded["data"], encoded["dtype"]).reshape(encoded["shape"])


MIGRATIONS: dict[int, Migration] = {1: migrate_format_1}
