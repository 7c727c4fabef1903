"""At most once: find a write in the history, claim it, send it, and record how it ended."""
