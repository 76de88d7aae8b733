"""Safe writing, records, progress, tables and figures. Nothing here knows what a net is."""
