"""One file a command. Each defines `command` and imports heavy modules inside it."""
