"""The pipelines that produce a run's record: from an experiment, from external scores, or from validation rows."""
