import numpy as np
import pytest
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import foldwise as fw

RNG = np.random.default_rng(0)
DENSE_X = RNG.poisson(0.3, (200, 12)).astype(float)
Y = (DENSE_X[:, 0] - DENSE_X[:, 1] + RNG.normal(0, 0.3, 200) > 0).astype(int)
SPARSE_X = sparse.csr_array(DENSE_X)


def assert_sparse(X):
    assert sparse.issparse(X)
    return X


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
@pytest.mark.parametrize("estimator", [LogisticRegression(), MultinomialNB()], ids=["logistic", "naive Bayes"])
def test_fold_scores_equal_cross_val_score(container, estimator):
    expected = cross_val_score(estimator, SPARSE_X, Y, cv=StratifiedKFold(3), scoring="roc_auc")
    result = fw.evaluate(container(DENSE_X), Y, model=estimator, folds=StratifiedKFold(3), metric="auc", jobs=1)
    np.testing.assert_allclose(result.fold_scores.sort("fold")["auc"], expected, atol=1e-6)


def test_estimator_receives_sparse_rows_in_fit_importance_and_explanations():
    pipeline = make_pipeline(FunctionTransformer(assert_sparse, accept_sparse=True), LogisticRegression())
    result = fw.evaluate(SPARSE_X, Y, model=pipeline, k=3, importance=True, jobs=1)
    dense_result = fw.evaluate(DENSE_X, Y, model=LogisticRegression(), k=3, importance=True, jobs=1)
    assert result.notes == []
    np.testing.assert_allclose(result.importance["importance"], dense_result.importance["importance"], atol=1e-4)
    np.testing.assert_array_equal(result.model.predict_proba(DENSE_X), result.model.predict_proba(SPARSE_X))
    assert result.explain(SPARSE_X[:2]).height == 2


def test_estimator_that_rejects_sparse_rows_receives_encoded_ones():
    result = fw.evaluate(SPARSE_X, Y, model=HistGradientBoostingClassifier(max_iter=5), k=3, jobs=1)
    assert result.estimate["auc"].value > 0.7


def test_network_search_equals_that_of_dense_array_and_predicts_in_chunks(tmp_path, monkeypatch):
    expected = fw.search(DENSE_X, Y, hidden=[4], k=3, jobs=1)
    fw.search(SPARSE_X, Y, hidden=[4], k=3, jobs=1, out=tmp_path / "run")
    result = fw.load(tmp_path / "run")
    assert result.predictions.equals(expected.predictions)
    monkeypatch.setattr("foldwise.preprocessing.features.CHUNK_CELL_COUNT", 500)
    np.testing.assert_array_equal(result.model.predict_proba(SPARSE_X), expected.model.predict_proba(DENSE_X))
    assert result.predict(SPARSE_X).equals(expected.predict(DENSE_X))


def test_matrix_too_large_to_densify_is_rejected():
    X = sparse.csr_array((2_000_000, 90_000))
    with pytest.raises(fw.InputError, match="dense copy of this sparse matrix"):
        fw.evaluate(X, np.arange(X.shape[0]) % 2, model=LogisticRegression())
