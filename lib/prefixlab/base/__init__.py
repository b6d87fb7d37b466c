"""Helpers that know nothing about caches: errors, files, tables, and numbers as typed and as shown."""
