"""From files to JSON values, typed columns and times. Nothing here knows a log's format."""
