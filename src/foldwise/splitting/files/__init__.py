"""The fold file format."""
