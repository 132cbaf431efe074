"""The local web app: forms that run the commands in child processes."""
