"""The steps of `read_log`: files, roles, cells, rows, impressions."""
