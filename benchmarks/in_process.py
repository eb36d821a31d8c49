"""Time studies from raw data to tables, without start-up or compiling: python -m benchmarks.in_process STUDY...

It is a program of its own, so that a caller can choose the processor's features and the version of hierx.
"""

import json
import sys
import tempfile
import time

import hierx


def main():
    hierx.run(hierx.load_study(sys.argv[1], sampling={"max_sweeps": 100, "target_ess": 50}))
    for path in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as out:
            cpu, wall = time.process_time(), time.perf_counter()
            status = hierx.run(path, out).status
            print(json.dumps([time.process_time() - cpu, time.perf_counter() - wall, status]))


if __name__ == "__main__":
    main()
