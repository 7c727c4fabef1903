"""How deeply a value may nest."""

MAX_DEPTH = 100
# A walk must not cut an accepted argument that has been wrapped in a few more levels. Digests depend on this number.
WALK_DEPTH = MAX_DEPTH + 10
# In turn, all that a walk gives is wrapped in a result or an event before it is masked.
MASK_DEPTH = WALK_DEPTH + 10
