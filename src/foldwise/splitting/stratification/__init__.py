"""Assignment of rows and groups to balanced folds."""
