"""The sentence on the result of a permutation test."""

from foldwise.evaluation.refit_results import PermutationTest
from foldwise.reporting.text.metrics import format_p_value, get_inline_title
from foldwise.utils.formatting import format_score, pluralize

SIGNIFICANCE_LEVEL = 0.05
SCHEME_PHRASES = {
    "rows": "permuted between rows",
    "between_groups": "permuted between groups",
    "within_groups": "permuted within groups and between groups of equal size",
    "time_shift": "shifted cyclically in time",
}


def describe_permutation_test(test: PermutationTest, metric_name: str) -> str:
    """State the p-value, whether it is significant, and the counts behind it."""
    permutation_count = len(test.permutation_scores)
    as_good_count = round(test.p_value * (permutation_count + 1)) - 1
    if test.p_value <= SIGNIFICANCE_LEVEL:
        conclusion = "The features are significantly related to the target"
    elif as_good_count:
        conclusion = "The features are not significantly related to the target"
    else:
        conclusion = "There are too few permutations to show significance"
    return (
        f"{conclusion} (p {format_p_value(test.p_value, '= ')}): with the target {SCHEME_PHRASES[test.scheme]}, "
        f"{as_good_count:,} of {pluralize(permutation_count, 'repeat')} of the run matched or beat its uncorrected "
        f"{get_inline_title(metric_name)} of {format_score(test.score)}."
    )
