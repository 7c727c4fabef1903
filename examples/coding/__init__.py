"""A coding agent that works for hundreds of calls undisturbed, and its looping twin, which is stopped."""
