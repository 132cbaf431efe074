"""The sentence on where the held-out loss is lowest along training."""

from foldwise.evaluation.validation_curve import ValidationCurve
from foldwise.utils.formatting import format_score


def describe_validation_curve(curve: ValidationCurve) -> str:
    """State the mean held-out and training losses at the best epoch, and at the last if that is another."""

    def format_losses(index: int) -> str:
        validation_loss = format_score(curve.validation_losses[:, index].mean())
        return f"{validation_loss} (training loss {format_score(curve.training_losses[:, index].mean())})"

    best_epoch = curve.epochs[curve.best_index]
    last_epoch = curve.epochs[-1]
    if best_epoch == last_epoch:
        return f"The held-out loss is lowest at the end of training, at {format_losses(-1)}."
    return (
        f"The held-out loss is lowest after {best_epoch:,} of {last_epoch:,} epochs or iterations, at "
        f"{format_losses(curve.best_index)}, and ends at {format_losses(-1)}."
    )
