"""Score toolsdk on recorded traffic, which is not in this repository. Run from the repository's root:

    python -m benchmarks.recorded OUTPUTS.jsonl REPLIES.jsonl [--misses]

Each line of both files has an `id`, and in `want` the fields of the right result, such as {"kind": "error"}.
A line of OUTPUTS has the `output` that a tool returned in an agent's run. A line of REPLIES has an HTTP reply:
`status`, `method`, `url`, `headers`, its body as `json` or `text`, and `reading` where the method does not tell.
The URLs are labels: nothing contacts them.
"""

import argparse
import json
from pathlib import Path

from tests.replies.labelled import is_false_none, is_right, response_of
from toolsdk import ReadOnly, sniff, tool
from toolsdk.extend import classify


def read_output(row, **options):
    return tool(lambda: row["output"], name="recorded", effect=ReadOnly(), **options)()


def report(title, rows, results, *, show_misses):
    pairs = list(zip(rows, results, strict=True))
    failures = [result for row, result in pairs if row["want"]["kind"] == "error"]
    figures = (
        f"{sum(is_right(*pair) for pair in pairs)} of {len(pairs)}",
        f"{sum(result.kind == 'error' for result in failures)} of {len(failures)}",
        sum(result.kind == "low_confidence" for result in failures),
        sum(result.kind == "error" and row["want"]["kind"] != "error" for row, result in pairs),
        sum(is_false_none(*pair) for pair in pairs),
    )
    print(f"{title:<22}" + "".join(f"{figure:>17}" for figure in figures))
    for row, result in pairs if show_misses else ():
        if not is_right(row, result):
            print(f"    {row['id']}: wanted {row['want']}, got {result.render()[:160]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("outputs", type=Path)
    parser.add_argument("replies", type=Path)
    parser.add_argument("--misses", action="store_true", help="list each row that is read wrongly")
    options = parser.parse_args()
    outputs, replies = (
        [json.loads(line) for line in path.read_text("utf-8-sig").split("\n") if line.strip()]
        for path in (options.outputs, options.replies)
    )
    columns = ("wholly right", "failures seen", "only doubted", "false errors", "false none")
    print(" " * 22 + "".join(f"{column:>17}" for column in columns))
    for title, rows, results in (
        ("Outputs, no options", outputs, map(read_output, outputs)),
        ("Outputs, with sniff", outputs, (read_output(row, classify=sniff) for row in outputs)),
        ("HTTP replies", replies, (classify(response_of(row), reading=row.get("reading")) for row in replies)),
    ):
        report(title, rows, results, show_misses=options.misses)


if __name__ == "__main__":
    main()
