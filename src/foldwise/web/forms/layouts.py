"""The sections and texts of each form. An option that no section lists is placed in a collapsed one, by help panel."""

from dataclasses import dataclass, field

from foldwise.web.commands.hyperparameters import EARLY_STOPPING_FIELDS, FIELDS_BY_TRAINER
from foldwise.web.commands.specs import READ_FIELDS
from foldwise.web.forms.labels import CHOICE_LABELS


@dataclass(frozen=True)
class FormSection:
    """A titled group of fields."""

    title: str
    field_names: tuple[str, ...]
    description: str = ""
    is_collapsed: bool = False


@dataclass(frozen=True)
class FormLayout:
    """The texts of a command's form, and the sections that it shows first."""

    description: str
    submit_label: str
    sections: tuple[FormSection, ...]
    hints: dict[str, str] = field(default_factory=dict)  # By field name. They override the options' help texts.


PARSING_FIELD_NAMES = tuple(name for name in READ_FIELDS if READ_FIELDS[name].option.panel == "Reading")
SCHEME_SECTION = FormSection("Resampling", ("scheme", "k", "sizes", "repeats", "time", "gap", "folds", "group"))
RENAME_SECTION = FormSection(
    "Match the columns", ("rename",), "The model needs columns that this table lacks, or has under other names."
)
PROFIT_SECTION = FormSection(
    "Revenue and cost",
    ("revenue", "cost", "threshold"),
    "With both, as amounts or columns, the decision threshold is the one that maximizes profit.",
)
TRAINER_SECTIONS = tuple(
    FormSection(
        CHOICE_LABELS["trainer"].get(trainer_name, trainer_name),
        tuple(form_fields),
        "Separate alternatives with commas. An empty field takes the default that it shows.",
    )
    for trainer_name, form_fields in FIELDS_BY_TRAINER.items()
)
LAYOUTS = {
    "inspect": FormLayout(
        description="",
        submit_label="Apply the parsing options",
        sections=(FormSection("Parsing options", PARSING_FIELD_NAMES, is_collapsed=True),),
    ),
    "search": FormLayout(
        description="Choose the target, and start. Every other option has a suitable default.",
        submit_label="Start the search",
        sections=(
            FormSection("Target and features", ("target", "task", "positive", "id", "drop")),
            SCHEME_SECTION,
            FormSection("Candidates", ("mode", "model", "effort", "budget", "candidates", "metric")),
            FormSection("Network", ("hidden", "members", "activation", "embedding", "loss", "trainer")),
            *TRAINER_SECTIONS,
            FormSection(
                "Early stopping",
                tuple(EARLY_STOPPING_FIELDS),
                "It holds out some training rows, and restores the weights at which their loss was lowest.",
            ),
            FormSection("Training diagnostics", ("validation_curves", "learning_curve", "permutations")),
            PROFIT_SECTION,
            FormSection(
                "Monotonic constraints",
                ("monotonic",),
                "The prediction, or the positive class's probability, is guaranteed to move one way in these columns.",
                is_collapsed=True,
            ),
        ),
        hints={
            "drop": "Exclude what will not be known at prediction time. Empty and constant columns are never used.",
            "param": "For other model types. One on each line, as in max_depth=3,6.",
            "candidates": "Evaluate this many at random. By default, every combination.",
            "trainer": "A trainer for which you enter no value may get a small built-in grid.",
            "model": "All are evaluated on the same folds.",
            "effort": "More effort evaluates more candidates.",
            "metric": "It decides which candidate is best.",
            "validation_curves": "The held-out loss along training. Automatic for a custom grid.",
            "permutations": "The number of permuted targets, such as 99. Each one repeats the search.",
        },
    ),
    "folds": FormLayout(
        description="A fold file assigns each row to a fold. Any tool can join on it, and new rows can be added to it.",
        submit_label="Write the folds",
        sections=(
            SCHEME_SECTION,
            FormSection("Stratification", ("target", "task", "stratify")),
            FormSection("Output", ("id", "extend", "format")),
        ),
        hints={
            "target": "Each fold gets the same class proportions.",
            "id": "A column with a unique value in every row. Only folds with an ID can be extended.",
            "extend": "Its rows keep their folds, and this table's new rows are added to it.",
            "format": "A copy of the table, with each row's fold in a new column.",
        },
    ),
    "score": FormLayout(
        description="Get the metrics, charts and report for scores that another tool wrote in this table.",
        submit_label="Evaluate the scores",
        sections=(
            FormSection("Target and scores", ("target", "task", "positive", "score")),
            FormSection("Design", ("fold", "group", "weight", "against")),
            PROFIT_SECTION,
        ),
    ),
    "predict": FormLayout(
        description="Each row gets a prediction, in the same order. The table needs the features, but not the target.",
        submit_label="Score the rows",
        sections=(
            FormSection("Rows to score", ("data",)),
            RENAME_SECTION,
            FormSection("Output", ("format", "interval", "threshold", "positive", "reasons", "keep")),
        ),
        hints={
            "keep": "They are copied to the output unchanged.",
            "interval": "Adds a lower and an upper bound that contain this percentage of the actual values.",
            "reasons": "The features with the largest effect on each row's prediction.",
            "force": "Score the table even if the input checks find it inconsistent with the training data.",
            "positive": "The class that the threshold applies to.",
        },
    ),
    "validate": FormLayout(
        description="Test the model on new rows for performance degradation and feature drift. Nothing is trained.",
        submit_label="Validate",
        sections=(
            FormSection("New rows", ("data", "target")),
            RENAME_SECTION,
            FormSection("Analyses", ("against", "by")),
        ),
    ),
    "export": FormLayout(
        description="The file maps raw columns to predictions. A model that is too large for SQL must be compact.",
        submit_label="Export",
        sections=(FormSection("Output", ("format", "dialect", "table")),),
        hints={"dialect": "The type of database that will run the query."},
    ),
    "compare": FormLayout(
        description="Models err on many of the same rows, so a paired difference is more precise than either score.",
        submit_label="Compare again",
        sections=(FormSection("Options", ("data", "metric", "margin")),),
        hints={"data": "Compare the models on the rows of this table that none of them was trained on."},
    ),
}
# The hints that all forms share, by field name.
COMMON_HINTS = {
    "id": "A column with a unique value in every row, such as a customer number.",
    "task": "",
    "positive": "The class that you want to detect.",
    "scheme": "",
    "k": "Each fold is the test set once.",
    "repeats": "Each one splits the rows anew.",
    "sizes": "With a validation set, it selects the model and the test set is scored once.",
    "time": "Training rows precede test rows.",
    "gap": "The time between training and test rows, such as 12h or 7d.",
    "group": "Rows of one patient or customer stay in one fold.",
    "folds": "A fold file, or a column such as a partition field.",
    "stratify": "Each fold also gets the same proportions of these columns.",
    "rename": "One on each line: the name in the table, =, and the name in the model.",
    "skip_line": "Line numbers, one on each line.",
    "missing": "One on each line: -200 for all columns, or Glucose=0 for one.",
    "date_order": "How to read 03/04/2024.",
    "decimal": "",
    "query": "",
    "name": "By default, the run is named after the table.",
    "rounds": "Search adaptively for this many candidates.",
}
# The title of the collapsed section for each help panel.
PANEL_TITLES = {
    "Columns": "More column options",
    "Search": "More search options",
    "Folds": "More resampling options",
    "Prediction": "Prediction options",
    "Report": "Report options",
    "Running": "Execution options",
    "Reading": "Parsing options",
}
