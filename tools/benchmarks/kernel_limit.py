"""Measures peak memory under Binder's kernel limit, with the installed build of torch.

python -m tools.benchmarks.kernel_limit

Linux only. It runs the lessons that need the most memory, and keeps their tabs open. No other
process may have torch loaded, because PSS would divide the shared libraries with that process.
"""

import json
import sys
import tempfile
from pathlib import Path

from tools.browser.jupyterlab import run_jupyterlab
from tools.deployment_tests import harness

LESSONS = ["16_attention", "14_training", "03_features", "05_initialisation", "17_gpt"]
KERNEL_MANAGER = "layerbook.cli.binder.MemoryLimitedKernelManager"


def main() -> int:
    """Print the peak memory after each lesson, and return 1 if it exceeds Binder's limit."""
    if sys.platform != "linux":
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary_directory:
        scratch = Path(temporary_directory)
        config = {"ServerApp": {"kernel_manager_class": KERNEL_MANAGER}}
        (scratch / "config").mkdir()
        (scratch / "config/jupyter_server_config.json").write_text(json.dumps(config))
        with run_jupyterlab(scratch) as lab, harness.monitor_memory(lab.server_pid) as memory:
            notebook = lab.open(f"en/{LESSONS[0]}.ipynb")
            for lesson in LESSONS:
                harness.open_tab(notebook, f"en/{lesson}.ipynb")
                harness.run_all_cells(notebook)
                print(f"Peak up to {lesson}: {memory}", flush=True)
    print(f"PSS may reach {harness.BINDER_MEMORY_BYTES / harness.MIB:.0f} MiB.")
    return memory.pss > harness.BINDER_MEMORY_BYTES


if __name__ == "__main__":
    sys.exit(main())
