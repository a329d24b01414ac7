"""Times `dora run solver=dmd` from nothing, teacher included. Use a quiet machine."""

import os
import subprocess
import sys
import tempfile
import time

with tempfile.TemporaryDirectory() as outputs:
    began = time.monotonic()
    command = [sys.executable, "-m", "dora", "-P", "stillhouse", "run", "solver=dmd"]
    subprocess.run(command, env=os.environ | {"STILLHOUSE_DIR": outputs}, check=True)
    print(f"The default run took {time.monotonic() - began:.0f} s.")
