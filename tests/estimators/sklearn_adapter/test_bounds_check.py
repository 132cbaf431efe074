"""Loading rejects a model whose index arrays are out of bounds."""

import pytest
from estimator_data import ARRAY, LABELS
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import foldwise as fw


def set_root_node_field(forest, field_name, field_value):
    tree = forest.estimators_[0].tree_
    state = tree.__getstate__()
    state["nodes"] = state["nodes"].copy()
    state["nodes"][field_name][0] = field_value
    tree.__setstate__(state)


@pytest.mark.parametrize(
    ("estimator", "corrupt_estimator"),
    [
        (RandomForestClassifier(2), lambda forest: set_root_node_field(forest, "left_child", 10**7)),
        (RandomForestClassifier(2), lambda forest: set_root_node_field(forest, "right_child", 0)),
        (RandomForestClassifier(2), lambda forest: set_root_node_field(forest, "feature", 4)),
        (
            HistGradientBoostingClassifier(max_iter=2),
            lambda booster: booster._predictors[0][0].nodes["feature_idx"].fill(4),
        ),
        (SVC(), lambda svm: setattr(svm, "_dual_coef_", svm._dual_coef_[:, :2])),
        (
            make_pipeline(fw.NetClassifier((2,))),
            lambda pipeline: pipeline[0].predictor_.components[0].encoder.piecewise_feature_indices.fill(99),
        ),
    ],
)
def test_load_accepts_intact_model_and_rejects_corrupt_one(tmp_path, estimator, corrupt_estimator):
    result = fw.evaluate(ARRAY, LABELS, model=estimator, k=2, jobs=1, out=tmp_path / "intact")
    assert fw.load(tmp_path / "intact").predict(ARRAY).equals(result.predict(ARRAY))
    corrupt_estimator(result.model.estimators_[0])
    result.save(tmp_path / "corrupt")
    with pytest.raises(fw.InputError, match=r"model\.zip.*damaged"):
        fw.load(tmp_path / "corrupt")
