"""Train/test splitting: resampling schemes, stratification, grouping and fold files."""

from foldwise.splitting.plan import FoldPlan
from foldwise.splitting.planning import build_fold_plan, get_verbatim_columns
from foldwise.splitting.schemes import Split
from foldwise.splitting.splitter import Folds
from foldwise.splitting.strata import is_classification_target

__all__ = ["FoldPlan", "Folds", "Split", "build_fold_plan", "get_verbatim_columns", "is_classification_target"]
