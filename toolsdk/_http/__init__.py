"""The HTTP requests of one attempt, and what they say about its result."""
