"""The request handlers of the app."""
