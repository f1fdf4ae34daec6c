"""Counts the test cases of some runs of `bazel test`, from their build events.

count_tests.py BAZEL_EXIT_STATUS EVENTS_FILE...
"""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree


def count(runs: Iterable[str], status: int) -> Counter[str]:
    """A target that failed outside its cases counts as one failure, and so does a build that failed."""
    counts: Counter[str] = Counter()
    for line in (line for events in runs for line in events.splitlines(keepends=True)):
        # An interrupted Bazel leaves half a line.
        if line.endswith("\n") and (result := json.loads(line).get("testResult")):
            cases = _cases(result)
            if result.get("status") != "PASSED":
                cases["failed"] = max(cases["failed"], 1)
            counts += cases
    if status:
        counts["failed"] = max(counts["failed"], 1)
    return counts


def _cases(result: Mapping[str, Any]) -> Counter[str]:
    cases: Counter[str] = Counter()
    for output in result.get("testActionOutput", []):
        report = Path(unquote(urlparse(output.get("uri", "")).path))
        if output["name"] == "test.xml" and report.is_file():
            for case in ElementTree.parse(report).iter("testcase"):
                tags = {child.tag for child in case}
                cases["failed" if tags & {"error", "failure"} else "skipped" if "skipped" in tags else "passed"] += 1
    return cases


if __name__ == "__main__":
    files = [path for path in map(Path, sys.argv[2:]) if path.is_file()]  # a Bazel that did not start wrote none
    total = count((file.read_text(encoding="utf-8") for file in files), int(sys.argv[1]))
    skipped = f", {total['skipped']} skipped" if total["skipped"] else ""
    print(f"{total['passed']} passed, {total['failed']} failed{skipped}")
    sys.exit(1 if total["failed"] or not total["passed"] else 0)
