"""The statement of a model's monotonic constraints."""

from foldwise.evaluation.record import RunRecord
from foldwise.utils.formatting import format_names

EXCLUDED_CHANGES = {1: "falls", -1: "rises"}  # By direction.


def describe_constraints(record: RunRecord) -> str:
    """Return a clause that states every constraint of the final model, which must have at least one."""
    data = record.data
    subject = f'the probability of "{data.pos_label}"' if data.classes else "the prediction"
    predicates = []
    for direction, verb in EXCLUDED_CHANGES.items():
        names = [name for name in data.monotonic if data.monotonic[name] == direction]
        if names:
            quantifier = "any of " if len(names) > 1 else ""
            predicates.append(f"never {verb} as {quantifier}{format_names(names, len(names))} rises")
    return f"with other features fixed, {subject} {', and '.join(predicates)}"
