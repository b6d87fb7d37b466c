"""The user's model: loading it, refusing one that would be wrong, and noticing when it changes."""
