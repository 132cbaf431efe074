"""The commands that the app runs, and the conversion of submitted values to their arguments."""
