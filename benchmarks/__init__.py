"""The benchmarks that `make bench` runs. docs/performance.md has the method and the figures."""

import os

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the profiler would announce each start
