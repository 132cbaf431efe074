"""A sequential test of the coverage of a 95% confidence interval."""

from scipy.stats import binom

NOMINAL_COVERAGE = 0.95
DEFICIENT_COVERAGE = 0.87
ERROR_RATE = 0.01


def has_coverage(simulate_coverage, expected_coverage=NOMINAL_COVERAGE):
    """Decide between the expected and the deficient coverage. `simulate_coverage(seed)` says if one interval covers.

    This is Wald's sequential probability ratio test: it simulates until the binomial likelihood of one coverage is
    1 / ERROR_RATE times that of the other. An interval with a coverage of 87% or less therefore passes with
    probability at most ERROR_RATE, and one with `expected_coverage` or more fails with probability at most ERROR_RATE.
    At the nominal coverage, a pass takes at least 53 simulations, and about 130 on average.
    """
    covered_count = 0
    simulation_count = 0
    while True:
        covered_count += bool(simulate_coverage(seed=simulation_count))
        simulation_count += 1
        expected_likelihood = binom.pmf(covered_count, simulation_count, expected_coverage)
        deficient_likelihood = binom.pmf(covered_count, simulation_count, DEFICIENT_COVERAGE)
        if deficient_likelihood <= ERROR_RATE * expected_likelihood:
            return True
        if expected_likelihood <= ERROR_RATE * deficient_likelihood:
            return False
