"""The installer's messages in English and Chinese. Python 3.6 must be able to run this module.

They are not in a .po catalog, since Babel is not installed yet.
"""

import sys

_VISUAL_CPP_URL = "https://aka.ms/vs/17/release/vc_redist.x64.exe"
_IMPORT_FAILED = (
    "The packages were installed, but importing them failed with the error above. "
    "Run the same command again to reinstall them.",
    "依赖包已安装，但导入时出错，原因见上方。再运行一次同样的命令，会从头重新安装。",
)
MESSAGES = {
    # Progress
    "using_python": (
        "Python {actual} is too old for layerbook, so it uses {path}.",
        "Python {actual} 版本太低，layerbook 改用 {path}。",
    ),
    "rebuilding": (
        "The existing .venv is outdated or incomplete, so it is rebuilt.",
        "现有的 .venv 已过时或没装完，将重新创建。",
    ),
    "step_venv": (
        "==> Creating .venv with Python {version}",
        "==> 用 Python {version} 创建 .venv",
    ),
    "step_torch": ("==> Looking for a CPU build of torch", "==> 查找 CPU 版 torch"),
    "torch_cpu": ("==> Installing torch {version}", "==> 安装 torch {version}"),
    "torch_from_pytorch": (
        "==> Installing torch {version} from PyTorch's own index. "
        "If that is slow, see docs/installing.md for mirrors.",
        "==> 从 PyTorch 官方源安装 torch {version}。如果太慢，请按 README.zh.md 的说明改用镜像。",
    ),
    "torch_cuda": (
        "No reachable source offers one, so the CUDA build is used, which also runs on a CPU. "
        "It is a download of about {download_gb} GB, and takes about {installed_gb} GB of disk.",
        "能连上的源都没有 CPU 版，因此改用 CUDA 版，它在 CPU 上同样能运行。"
        "需要下载约 {download_gb} GB，装好后约占 {installed_gb} GB 磁盘空间。",
    ),
    "step_packages": (
        "==> Installing the course and its packages. This can take several minutes.",
        "==> 安装课程及其依赖包，可能需要几分钟。",
    ),
    "trying_unpinned": (
        "==> The tested versions could not be installed. Trying those that pyproject.toml allows.",
        "==> 无法安装经过测试的版本，改试 pyproject.toml 允许的其他版本。",
    ),
    "unpinned": (
        "The installed versions are not the tested ones, so outputs may differ from saved ones.",
        "已安装的依赖包不是经过测试的版本，运行结果可能与保存的输出不同。",
    ),
    "starting_outdated": (
        "The update failed, so the course starts with the packages that were already installed.",
        "更新失败，课程将使用之前已安装的依赖包启动。",
    ),
    # The system
    "python_too_old": (
        "layerbook needs Python {minimum} or later. This is Python {actual}, and PATH has no "
        "suitable one. Install Python {tested} from https://www.python.org/downloads/ or with "
        "your package manager, and run the same command again.",
        "layerbook 需要 Python {minimum} 或更新的版本。当前是 Python {actual}，"
        "PATH 中也没有合适的。请从 https://www.python.org/downloads/ 或用包管理器"
        "安装 Python {tested}，再运行一次同样的命令。",
    ),
    "intel_mac": (
        "pip has no recent torch for Intel Macs. On Apple silicon, use an arm64 Python. "
        "Otherwise try conda: see docs/installing.md.",
        "pip 上没有适用于 Intel Mac 的新版 torch。如果是 Apple 芯片，请改用 arm64 版 Python；"
        "否则请试试 conda，见 docs/installing.md。",
    ),
    "macos_too_old": (
        "torch needs macOS {minimum} or later, and this is macOS {actual}. Update macOS, or try "
        "conda: see docs/installing.md.",
        "torch 需要 macOS {minimum} 或更新的版本，当前是 macOS {actual}。"
        "请升级系统，或者试试 conda，见 docs/installing.md。",
    ),
    "glibc_too_old": (
        "torch needs a Linux with glibc {minimum} or later, and this one has {actual}. "
        "Use a newer Linux, or Binder: see docs/sharing.md.",
        "torch 需要 glibc {minimum} 或更新的版本，这个 Linux 的是 {actual}。"
        "请换用较新的 Linux，或者使用 Binder，见 docs/sharing.md。",
    ),
    "windows_arm": (
        "pip has no torch for Windows on Arm. Try the x64 Python, which Windows 11 can emulate: "
        '"Windows installer (64-bit)" at https://www.python.org/downloads/windows/',
        "pip 上没有适用于 Arm 版 Windows 的 torch。请试试 x64 版 Python（Windows 11 能模拟运行）："
        "到 https://www.python.org/downloads/windows/ 下载“Windows installer (64-bit)”。",
    ),
    "windows_32_bit": (
        "torch needs a 64-bit Python, and this one is 32-bit. "
        'Get "Windows installer (64-bit)" at https://www.python.org/downloads/windows/',
        "torch 需要 64 位的 Python，当前是 32 位的。"
        "请到 https://www.python.org/downloads/windows/ 下载“Windows installer (64-bit)”。",
    ),
    "path_too_long": (
        "This directory's path is too long for Windows to hold torch's files: it has {length} "
        "characters, and may have {limit}. Move the directory to a shorter path, such as "
        "C:\\layerbook, or turn on long paths in Windows.",
        "这个文件夹的路径太长，Windows 放不下 torch 的文件：现在有 {length} 个字符，"
        "最多只能有 {limit} 个。请把文件夹移到较短的路径，比如 C:\\layerbook，"
        "或者在 Windows 中启用长路径。",
    ),
    "runtime_missing": (
        "torch needs Microsoft's Visual C++ runtime, and {library} is missing. "
        "Install it from " + _VISUAL_CPP_URL + " and run the same command again.",
        "torch 需要微软的 Visual C++ 运行库，这台电脑缺少 {library}。"
        "请从 " + _VISUAL_CPP_URL + " 下载安装，再运行一次同样的命令。",
    ),
    # The install
    "locked": (
        "Another run.py is installing. Let it finish, then try again.",
        "另一个 run.py 正在安装。请等它结束后再试。",
    ),
    "not_a_venv": (
        "{directory} holds files but is not a virtual environment, so it is left unchanged. "
        "Move it, and run the same command again.",
        "{directory} 里有文件，但它不是虚拟环境，因此没有改动。请把它移走，再运行一次同样的命令。",
    ),
    "venv_failed": (
        "Python {version} could not create .venv. "
        "On Debian or Ubuntu: sudo apt install python{version}-venv",
        "Python {version} 无法创建 .venv。"
        "在 Debian 或 Ubuntu 上请运行：sudo apt install python{version}-venv",
    ),
    "network": (
        "The install failed on the network: {detail}\n"
        "Check the connection and pip's mirror and proxy settings, and run the same command again.",
        "网络出错，安装失败：{detail}\n"
        "请检查网络连接以及 pip 的镜像和代理设置，再运行一次同样的命令。",
    ),
    "disk_low": (
        "The install needs {required} GB of free disk space in {directory}, which has {free:.1f} "
        "GB. Free some space, or give pip a source of torch's CPU build: see docs/installing.md.",
        "安装需要 {directory} 所在的磁盘有 {required} GB 可用空间，现在只有 {free:.1f} GB。"
        "请腾出空间，或者按 README.zh.md 的说明给 pip 设置 CPU 版 torch 的镜像。",
    ),
    "disk_full": (
        "The disk filled up during the install in {directory}. "
        "Free some space, and run the same command again.",
        "在 {directory} 中安装时磁盘已满。请腾出空间，再运行一次同样的命令。",
    ),
    "file_error": (
        "The install could not change a file: {detail}",
        "安装时无法修改文件：{detail}",
    ),
    "package_unavailable": (
        "pip's sources have no {package} for this Python and system. "
        "Try the Python version in .python-version, or another mirror.",
        "pip 的源里没有适用于当前 Python 和系统的 {package}。"
        "请改用 .python-version 中写明的 Python 版本，或者换一个镜像。",
    ),
    "package_conflict": (
        "pip's sources have no versions that satisfy the requirements of {package}. "
        "The conflict is listed above.",
        "pip 的源里没有能满足 {package} 依赖要求的版本，具体冲突见上方。",
    ),
    "package_build_failed": (
        "{package} has no wheel for this Python and system, and building it failed with the error "
        "above. Try the Python version in .python-version.",
        "{package} 没有适用于当前 Python 和系统的 wheel，从源码构建也失败了，原因见上方。"
        "请改用 .python-version 中写明的 Python 版本。",
    ),
    "pip_failed": (
        "pip failed with exit status {exit_status}. Its error is above.",
        "pip 运行失败，退出状态为 {exit_status}，原因见上方。",
    ),
    "import_failed": _IMPORT_FAILED,
    "import_failed_on_windows": (
        _IMPORT_FAILED[0]
        + "\nIf the error names a DLL, update the Visual C++ runtime from "
        + _VISUAL_CPP_URL,
        _IMPORT_FAILED[1] + "\n如果报错提到某个 DLL，请更新 Visual C++ 运行库：" + _VISUAL_CPP_URL,
    ),
    "interrupted": (
        "Stopped. Run the same command to start again.",
        "已停止。再运行一次同样的命令即可重新开始。",
    ),
}


def format_message(code: str, **values: object) -> str:
    """Return the message `code` with `values`, in the language that the command line selects."""
    is_chinese = "zh" in sys.argv or "--lang=zh" in sys.argv
    return MESSAGES[code][is_chinese].format(**values)


def print_message(code: str, **values: object) -> None:
    """Print the message `code` with `values` to standard error."""
    print(format_message(code, **values), file=sys.stderr, flush=True)


class InstallError(Exception):
    """A failed install. `code` is a key of MESSAGES, and `values` fill its placeholders."""

    def __init__(self, code: str, **values: object) -> None:
        super().__init__(format_message(code, **values))
        self.code, self.values = code, values
