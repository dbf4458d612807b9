"""A pytest plugin that forks nbval's kernels from a process that has already imported torch.

The import takes longer than most lessons. Each kernel is still a new process that has run no course
code. `run.py test NN` and the browser tests start their kernels normally.
"""

import gc
import multiprocessing
import os
import sys

from jupyter_client.provisioning import local_provisioner

# Not matplotlib, which must be loaded after the kernel has chosen its backend.
PRELOADED_MODULES = ["torch", "torch._dynamo", "sklearn.datasets", "ipykernel.kernelapp"]


def _run_kernel(connection_file, directory, variables, session_created):
    from ipykernel.kernelapp import IPKernelApp

    gc.freeze()  # otherwise the first collection triggers copy-on-write of every object
    os.setsid()
    session_created.set()
    os.chdir(directory)
    os.environ.update(variables)
    IPKernelApp.launch_instance(["-f", connection_file], parent_handle=os.getppid())


class ForkedKernel:
    """The subset of `subprocess.Popen` that jupyter_client uses."""

    stdin = stdout = stderr = None

    def __init__(self, command, *, cwd, env, **_streams):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PRELOADED_MODULES)
        session_created = context.Event()
        self.process = context.Process(
            target=_run_kernel, args=(command[command.index("-f") + 1], cwd, env, session_created)
        )
        self.process.start()
        # jupyter_client kills a kernel's process group, which is pytest's until setsid() has run.
        assert session_created.wait(60), "the forked kernel did not start"
        self.pid = self.process.pid

    def poll(self):
        return self.process.exitcode

    def wait(self):
        self.process.join()
        return self.poll()


def pytest_configure():
    if sys.platform == "linux":  # Windows cannot fork, and on macOS it is not safe
        local_provisioner.launch_kernel = ForkedKernel
