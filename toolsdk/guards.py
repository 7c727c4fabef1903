"""Guards: order, identifiers and reviews that code checks before a tool's body runs."""

from toolsdk._guards.after import After
from toolsdk._guards.gates import Gate, Passed, Verdict
from toolsdk._guards.injected import Injected
from toolsdk._guards.pinned import Pinned
from toolsdk._guards.sources import From
from toolsdk._guards.stages import Filled, Stages

__all__ = ["After", "Filled", "From", "Gate", "Injected", "Passed", "Pinned", "Stages", "Verdict"]
