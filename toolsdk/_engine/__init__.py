"""The order of a call's stages, and how it is finished. Begin with `entries`."""
