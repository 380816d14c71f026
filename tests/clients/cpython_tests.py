"""Runs one module of CPython's own tests, or only the named tests of it, and then makes one call to the mock.

Usage: cpython_tests.py MODULE [TEST]...
Each result is a line "--- OUTCOME: TEST", as Go's tests print it. The last line is PASS or FAIL.
"""

import gc
import importlib
import json
import os
import sys
import unittest
import urllib.request
from collections.abc import Iterator
from typing import Any


def each(suite: Any) -> Iterator[unittest.TestCase]:
    for test in suite:
        if isinstance(test, unittest.TestSuite):
            yield from each(test)
        else:
            yield test


def main() -> None:
    module, *named = sys.argv[1:]
    url = os.environ["MOCK_URL"]
    # As `python -m test` does by default: no test uses an outside network or takes minutes.
    vars(importlib.import_module("test.support"))["use_resources"] = []
    tests = list(each(unittest.defaultTestLoader.loadTestsFromName(f"test.{module}")))
    # A network namespace does not contain VSOCK.
    tests = [test for test in tests if "VSOCK" not in test.id() and (not named or test.id() in named)]
    outcomes = {test.id(): "PASS" for test in tests}
    suite = unittest.TestSuite(tests)
    # The tests ask for hundreds of full collections, and each would walk all that is loaded.
    del tests
    gc.freeze()
    result = unittest.TextTestRunner().run(suite)
    for outcome, listed in [("SKIP", result.skipped), ("FAIL", result.failures + result.errors)]:
        for test, _ in listed:
            # A subtest counts for its test.
            outcomes[getattr(test, "test_case", test).id()] = outcome
    for name, outcome in outcomes.items():
        print(f"--- {outcome}: {name}")

    body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "Done."}]}).encode()
    request = urllib.request.Request(f"{url}/v1/chat/completions", body, {"content-type": "application/json"})
    urllib.request.urlopen(request).read()
    print("PASS" if result.wasSuccessful() else "FAIL")


if __name__ == "__main__":
    main()
