"""From files to tables: formats, delimiters, numbers and times."""
