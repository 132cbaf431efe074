"""The command line: commands, flags, output and exit statuses."""
