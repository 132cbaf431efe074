"""The text summary, the JSON summary and the HTML report."""
