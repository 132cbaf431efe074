"""The labels of fields and of their choices."""

from foldwise.metrics.definitions import METRICS

FIELD_LABELS = {
    "against": "Reference model's scores",
    "budget": "Time budget (seconds)",
    "by": "Segments",
    "candidates": "Sampled candidates",
    "categorical": "Categorical columns",
    "class_weight": "Class weights",
    "compact": "Compact model",
    "data": "Table",
    "date": "Date columns",
    "decimal": "Decimal separator",
    "dialect": "SQL dialect",
    "drop": "Excluded columns",
    "extend": "Fold file to extend",
    "fold": "Fold column",
    "folds": "Predefined folds",
    "folds_table": "Table of folds in the database",
    "force": "Ignore failed input checks",
    "group": "Groups",
    "header": "Header line",
    "hidden": "Hidden layer sizes",
    "id": "ID",
    "importance": "Feature importance",
    "interval": "Prediction interval (%)",
    "jobs": "Threads",
    "k": "Number of folds",
    "keep": "Columns to keep",
    "keep_case": "Case-sensitive labels",
    "margin": "Equivalence margin",
    "missing": "Missing-value codes",
    "mode": "Search space",
    "model": "Model types",
    "monotonic": "Monotonic constraints",
    "n_iter_no_change": "Iterations without improvement",
    "name": "Run name",
    "nested": "Nested cross-validation",
    "no_stratify": "No stratification",
    "numeric": "Numeric columns",
    "param": "Other hyperparameter values",
    "permutations": "Permutation test",
    "positive": "Positive class",
    "query": "Database table or SELECT",
    "reasons": "Reason codes per row",
    "rename": "Column names",
    "score": "Score columns",
    "select": "Selection rule",
    "sizes": "Partition sizes (%)",
    "stratify": "Also stratify on",
    "table": "Database table",
    "threshold": "Decision threshold",
    "time": "Time column",
    "trainer": "Trainers",
    "weight": "Sample weights",
}
# By field name, or by the name of a hyperparameter, and then by value.
CHOICE_LABELS = {
    "scheme": {
        "kfold": "k-fold",
        "loo": "Leave-one-out",
        "holdout": "Holdout",
        "bootstrap": "Bootstrap",
        "time": "Time",
        "predefined": "Predefined",
    },
    "mode": {"auto": "Automatic", "grid": "Custom grid", "compact": "Compact model"},
    "model": {
        "net": "Neural network",
        "linear": "Linear model",
        "tree": "Decision tree",
        "forest": "Random forest",
        "boosting": "Gradient boosting",
        "baseline": "Baseline",
    },
    "trainer": {"backprop": "Backpropagation", "swarm": "Particle swarm", "genetic": "Genetic algorithm"},
    "task": {"classification": "Classification", "regression": "Regression"},
    "effort": {"quick": "Quick", "normal": "Normal", "thorough": "Thorough"},
    "select": {"best": "Best score", "one-se": "Simplest within one standard error", "blend": "Blend"},
    "metric": {name: metric.title for name, metric in METRICS.items()},
    "optimizer": {"adamw": "AdamW", "muon": "Muon", "sgd": "SGD"},
    "early_stopping": {"true": "On", "false": "Off"},
    "activation": {"relu": "ReLU", "tanh": "Tanh", "logistic": "Logistic"},
    "date_order": {"dmy": "Day, month, year", "mdy": "Month, day, year", "ymd": "Year, month, day"},
    "decimal": {".": "Point", ",": "Comma"},
    "dialect": {
        "sqlite": "SQLite",
        "duckdb": "DuckDB",
        "postgres": "PostgreSQL",
        "mysql": "MySQL or MariaDB",
        "tsql": "SQL Server",
        "snowflake": "Snowflake",
        "bigquery": "BigQuery",
        "databricks": "Databricks",
    },
    "group": {"none": "None: the rows are independent"},
    "keep": {"all": "All columns"},
}
# The choices of these fields are shown side by side, each with its description.
CHOICE_DESCRIPTIONS = {
    "scheme": {
        "kfold": "Every row is tested once",
        "loo": "One fold for each row or group",
        "holdout": "One split into partitions",
        "bootstrap": "Samples with replacement",
        "time": "Train on the past, test on the future",
        "predefined": "From a file or a column",
    },
    "mode": {
        "auto": "A blend of built-in candidates",
        "grid": "Your own layers, trainers and values",
        "compact": "One small network, suitable for SQL",
    },
}


def get_field_label(field_name: str) -> str:
    """Return the label of a field. The default is its name, without any trainer's, as capitalized words."""
    name = field_name.rpartition(".")[2]
    return FIELD_LABELS.get(name) or name.replace("_", " ").capitalize()


def get_choice_label(field_name: str, value: str) -> str:
    """Return the label of one of a field's values. The default is the value."""
    return CHOICE_LABELS.get(field_name.rpartition(".")[2], {}).get(value, value)
