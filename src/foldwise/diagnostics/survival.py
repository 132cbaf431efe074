"""A finding for survival data: a follow-up time beside an event indicator, one of which is the target.

The values alone cannot show censoring: if event and censoring times are both exponential, the observed time is
independent of the indicator. So the names select the columns to examine, and the values must agree with them.
"""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from foldwise.dataset.problem import Problem
from foldwise.utils.arrays import BoolArray
from foldwise.utils.finding import Finding
from foldwise.utils.messages import Message, Param

MIN_DISTINCT_TIMES = 10
MIN_EARLIER_Z_SCORE = 3.0  # Of the Mann-Whitney test: a one-sided p-value of about 0.001.

_FOLLOW_UP_PATTERN = re.compile(
    r"follow ?up|\bfu ?(time|day|month|year)|surv(ival|ie|ived)?\b|surv ?time|\b(os|pfs|dfs|rfs|tte)\b"
    r"|\bto (event|death)|time ?to\b|seguimiento|supervivencia|sopravvivenza|sobrevida|suivi|berleben|nachbeobachtung"
)
_TIME_WORDS = frozenset(
    "t time times duration tenure days day weeks week months month years year zeit dauer tage monate tiempo duracion "  # noqa: SIM905
    "duración dias días meses temps durée duree jours mois tempo durata giorni mesi tijd in".split()
)
_EVENT_PATTERN = re.compile(
    r"event|censor|death|\bdead\b|\bdied\b|deceased|relapse|recurrence|failure|churn|\bfustat\b"
    r"|^((vital|os|pfs|dfs|survival) )?status$|^delta$"
    r"|ereignis|verstorben|muerte|fallec|d[eé]c[eè]s|[eé]v[eé]nement|[oó]bito"
)


def iter_survival_findings(problem: Problem) -> Iterator[Finding]:
    """Yield a finding if the target and one feature are an event indicator and its follow-up time."""
    target = problem.target
    target_name = target.values.name
    for feature_name in problem.schema.feature_names:
        time_name, event_name = (feature_name, target_name) if target.classes else (target_name, feature_name)
        if not _is_time_name(time_name) or not (target.classes or _is_event_name(event_name)):
            continue
        feature = problem.table.get_column(feature_name).filter(target.used_mask)
        y = target.y[target.used_mask]
        if not target.classes:
            if feature.drop_nulls().n_unique() == 2 and _is_duration(pl.Series(y)):
                yield _make_censored_target_finding(time_name, event_name)
                return
        elif len(target.classes) == 2 and _is_duration(feature):
            is_event = y == target.classes.index(target.pos_label)
            if _is_follow_up_time(feature, is_event, event_name):
                yield _make_follow_up_feature_finding(time_name, event_name)
                return


def _normalize_name(name: str) -> str:
    """Return the words of a snake_case, dotted or camelCase name in lowercase, separated by spaces."""
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _is_time_name(name: str) -> bool:
    words = _normalize_name(name)
    return bool(_FOLLOW_UP_PATTERN.search(words)) or not _TIME_WORDS.isdisjoint(set(words.split()) - {"in"})


def _is_event_name(name: str) -> bool:
    return bool(_EVENT_PATTERN.search(_normalize_name(name)))


def _is_duration(column: pl.Series) -> bool:
    """Return whether a column holds many non-negative numbers that start near zero, unlike years or timestamps."""
    if not column.dtype.is_numeric():
        return False
    times = column.drop_nulls().to_numpy()
    return len(np.unique(times)) >= MIN_DISTINCT_TIMES and 0 <= times.min() < times.max() / 2


def _is_follow_up_time(times: pl.Series, is_event: BoolArray, event_name: str) -> bool:
    """Weigh both names, and where they are inconclusive, whether the events have the shorter times."""
    words = _normalize_name(times.name)
    is_bare_time_name = _TIME_WORDS.issuperset(words.split())
    is_event_name = _is_event_name(event_name)
    if _FOLLOW_UP_PATTERN.search(words) or (is_bare_time_name and is_event_name):
        return True
    return (is_bare_time_name or is_event_name) and _compute_earlier_z_score(times, is_event) > MIN_EARLIER_Z_SCORE


def _compute_earlier_z_score(times: pl.Series, is_event: BoolArray) -> float:
    """Return the Mann-Whitney z-score, which is positive if the rows with an event have the smaller times."""
    is_event = is_event[times.is_not_null().to_numpy()]
    ranks = times.drop_nulls().rank().to_numpy()
    event_count = int(is_event.sum())
    variance = event_count * (len(ranks) - event_count) * (len(ranks) + 1) / 12
    return float((ranks.mean() - ranks[is_event]).sum() / np.sqrt(variance)) if variance else 0.0


def _make_follow_up_feature_finding(time_name: str, event_name: str) -> Finding:
    return Finding(
        "survival_data",
        f'"{time_name}" looks like the follow-up time of the event "{event_name}". It is known only after the outcome, '
        "so it leaks the target, and a row without the event may only have been censored.",
        Message(t"Predict the event within a fixed period, and use {Param('drop', time_name)}."),
    )


def _make_censored_target_finding(time_name: str, event_name: str) -> Finding:
    return Finding(
        "survival_data",
        f'The target "{time_name}" looks like a follow-up time, with "{event_name}" as its event indicator. A censored '
        "time is only a lower bound, so the predictions are too short, and the indicator leaks the target.",
        Message(t"Predict the event within a fixed period instead, or at least use {Param('drop', event_name)}."),
    )
