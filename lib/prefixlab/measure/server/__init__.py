"""A live server as a Target: its HTTP client, the two wire formats, and the spending cap."""
