"""The report's branching prose, which has tests. Every other chapter's code is in its notebook."""
