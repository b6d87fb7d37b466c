"""HTML for notebooks and the report. All markup is in `templates/`, where Jinja escapes every value."""
