"""Score `classify` on the model-labelled replies, and time it. Run from the repository's root:

    python -m benchmarks.replies

The rules were fixed until they fit these sets, so the scores show regressions, not accuracy on unseen replies.
docs/benchmarks.md has the estimate, which comes from scoring each set once, on rules that had not seen it.

Each set's shapes were taken from services' docs and public threads, given made-up values, and model-labelled.

- `sample` is the 60 generic replies that the rules were written against.
- `further` (40 shapes, 26 services) and `later` (25 shapes, 15 other services) favour awkward shapes.
- `matched` (40 shapes, 31 other services) follows the sample's mix: 9 error statuses, one 404, 8 failures inside a 200,
  8 whole answers, 5 partial ones, 6 conclusive empties and 3 inconclusive ones. These quotas were filled from search
  results. Three of the empties are a documented envelope with its rows removed.

The rules that scored `matched` had been fitted to the other sets, and tuned on 471 shapes written from memory. They got
as many right without that tuning, so the sets' scores differ because of their mix. Of the 6 misses in `matched`, 4 were
a plain `Found`, one was throttling read as `unauthorized`, and one was an inconclusive empty read as an error.

One shape is still read wrongly: no hits from a degraded search, in an envelope that has an `id`, gives a partial
`Found` instead of an inconclusive `Empty`.
"""

import platform
import timeit
from functools import partial
from statistics import median

from tests.replies.labelled import is_fair, is_false_none, is_right, response_of, rows
from toolsdk._replies import classify


def main() -> None:
    sample = rows("sample")
    sets = {
        "sample, one right label": [row for row in sample if is_fair(row)],
        "sample, debatable or service-specific": [row for row in sample if not is_fair(row)],
        "further": rows("further"),
        "later": rows("later"),
        "matched": rows("matched"),
    }
    print(f"{'set':<40}{'wholly right':>14}{'false none':>12}{'median µs':>11}")
    for name, labelled in sets.items():
        responses = [response_of(row) for row in labelled]
        results = [classify(response) for response in responses]
        right = sum(map(is_right, labelled, results))
        false_none = sum(map(is_false_none, labelled, results))
        seconds = median(min(timeit.repeat(partial(classify, each), number=20, repeat=5)) / 20 for each in responses)
        print(f"{name:<40}{f'{right} of {len(labelled)}':>14}{false_none:>12}{seconds * 1e6:>11.0f}")
    print(f"Python {platform.python_version()} on {platform.machine()}")


if __name__ == "__main__":
    main()
