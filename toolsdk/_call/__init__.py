"""The values that the stages of a call take and give."""
