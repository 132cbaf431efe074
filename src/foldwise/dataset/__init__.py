"""The learning problem: the target, the features and the cost-benefit parameters of a table."""
