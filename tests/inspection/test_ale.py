import pickle

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.utils.exceptions import InputError


def get_curve(result, feature_name):
    """Return the grid values and the effects of one feature."""
    return result.effects(feature_name).select("value", "effect").to_numpy().T


def get_effects_by_value(result, feature_name):
    return dict(result.effects(feature_name).select("value", "effect").rows())


def test_effects_recover_centered_additive_terms_in_order_of_size(fit_function):
    table = pl.DataFrame(np.random.default_rng(0).uniform(-1, 1, (2000, 3)), ["unused", "quadratic", "linear"])
    result = fit_function(table, lambda X: 3 * X["linear"] + X["quadratic"] ** 2)
    assert result.effects().columns == ["input", "value", "effect"]
    assert result.effects()["input"].unique(maintain_order=True).to_list() == ["linear", "quadratic", "unused"]
    for name, term in {"linear": lambda x: 3 * x, "quadratic": np.square, "unused": np.zeros_like}.items():
        grid_values, effects = get_curve(result, name)
        assert effects == pytest.approx(term(grid_values) - term(table[name].to_numpy()).mean(), abs=0.01)


def test_effects_ignore_model_behavior_outside_training_distribution(fit_function):
    """Partial dependence would include the penalty term, which is zero for every real row."""
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"a": rng.random(1000)}).with_columns(b=pl.col("a") + rng.uniform(-0.05, 0.05, 1000))
    result = fit_function(table, lambda X: X["a"] + 50 * ((X["a"] - X["b"]).abs() > 0.3).cast(int))
    grid_values, effects = get_curve(result, "a")
    assert effects == pytest.approx(grid_values - table["a"].mean(), abs=0.01)


def test_effects_cover_categories_rare_indicator_and_missing_values(fit_function):
    rng = np.random.default_rng(0)
    coefficients = {"a": 0.0, "b": 2.0, "c": -1.0, "d": 5.0}
    table = pl.DataFrame(
        {"category": rng.choice(list(coefficients), 600), "x": rng.normal(size=600), "rare": np.arange(600) < 4}
    )
    table = table.with_columns(pl.when(pl.Series(rng.random(600) > 0.2)).then("x"), pl.col("rare").cast(int))
    result = fit_function(
        table, lambda X: X["category"].cast(str).replace_strict(coefficients) + X["x"].fill_null(7) + 3 * X["rare"]
    )
    mean_coefficient = table["category"].replace_strict(coefficients).mean()
    expected = {category: coefficient - mean_coefficient for category, coefficient in coefficients.items()}
    assert get_effects_by_value(result, "category") == pytest.approx(expected)
    assert get_curve(result, "rare") == pytest.approx(np.array([[0, 1], [-0.02, 2.98]]))
    missing_effect = result.effects("x").filter(pl.col("value").is_null())["effect"].item()
    assert missing_effect == pytest.approx(7 - table["x"].fill_null(7).mean(), abs=0.1)
    assert result.effects()["value"].dtype == pl.String


@pytest.fixture
def daily_table():
    return pl.DataFrame({"day": pl.Series(np.arange(4000)).cast(pl.Date)})


def test_date_effects_separate_trend_from_weekday_and_month(fit_function, daily_table):
    def predict_from_date(X):
        day = X["day"].dt
        return day.epoch("d") / 1000 + 5 * (day.weekday() == 7).cast(int) + 2 * (day.month() == 8).cast(int)

    result = fit_function(daily_table, predict_from_date)
    trend = result._with_explanations.effect_curves.filter(kind="date")
    assert np.diff(trend["effect"]) == pytest.approx(np.diff(trend["position"]) / 1000, abs=0.1)
    effects = get_effects_by_value(result, "day")
    assert effects["Sunday"] - effects["Monday"] == pytest.approx(5, abs=0.2)
    assert effects["August"] - effects["June"] == pytest.approx(2, abs=0.1)


def test_month_effects_recover_smooth_seasonality(fit_function, daily_table):
    result = fit_function(daily_table, lambda X: (X["day"].dt.ordinal_day() / 365 * 2 * np.pi).cos())
    effects = get_effects_by_value(result, "day")
    assert effects["January"] - effects["July"] == pytest.approx(1.9, abs=0.15)


def test_multiclass_effects_cover_every_class_unless_hit_selects_one():
    table = pl.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), ["x", "z"])
    y = np.array(["low", "middle", "high"])[np.digitize(table["x"], [-0.5, 0.5])]
    result = fw.evaluate(table, y, model="linear", k=2, jobs=1)
    all_effects = result.effects("x")
    high_effects = result.effects("x", hit="high")
    assert all_effects.filter(pl.col("class") == "high").drop("class").equals(high_effects)
    assert high_effects["effect"].is_sorted()
    assert all_effects.group_by("value").agg(pl.sum("effect"))["effect"].abs().max() < 1e-6


def test_effects_of_wide_table_cover_features_most_associated_with_target(fit_function):
    table = pl.DataFrame(np.random.default_rng(0).normal(size=(100, 150)))
    result = fit_function(table, lambda X: X["column_140"])
    measured_names = result.effects()["input"]
    assert measured_names[0] == "column_140"
    unmeasured_name = next(name for name in table.columns if name not in measured_names)
    with pytest.raises(InputError, match=r"was not measured.*of the 150 features"):
        result.effects(unmeasured_name)


def test_save_and_pickle_preserve_effects_without_training_rows(tmp_path):
    table = pl.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), ["x", "z", "y"])
    result = fw.evaluate(table, "y", model="linear", k=2, jobs=1)
    result.save(tmp_path)
    unpickled = pickle.loads(pickle.dumps(result))
    assert unpickled._pending_explanation is None
    assert fw.load(tmp_path).effects().equals(result.effects())
    assert unpickled.effects().equals(result.effects())
    assert unpickled.explain(table[:2]).equals(result.explain(table[:2]))
    with pytest.raises(InputError, match="Load its run directory"):
        fw.load(tmp_path / "model.zip").effects()


def test_model_error_on_perturbed_rows_fails_effects_but_not_report(fit_function, tmp_path):
    def predict_with_constraint(X):
        if (X["a"] != -X["b"]).any():
            raise ValueError("a must equal -b")
        return X["a"]

    table = pl.DataFrame({"a": np.random.default_rng(0).normal(size=100)}).with_columns(b=-pl.col("a"))
    result = fit_function(table, predict_with_constraint)
    assert result.report(tmp_path / "report.html").exists()
    with pytest.raises(InputError, match="a must equal -b"):
        result.effects()
