"""Run a body or a hook, and retry it where that is safe."""
