"""Only toolchain/host.py knows the operating system."""

# needs: sources

import ast
import re

import pytest

from tests.lint.test_imports import ROOT, layers

HOST = "toolchain/host.py"
# Those that tell the systems apart, and those that one of them lacks.
NAMES = re.compile(
    r"""(
      fcntl | grp | msvcrt | pty | pwd | resource | termios | tty | winreg | _winapi
    | sys\.(platform | getwindowsversion | [gs]etdlopenflags)
    | platform\.(system | release | version | uname | platform | libc_ver | win32_\w+)
    | os\.(name | uname | fork\w* | register_at_fork | killpg | sysconf | p(read|write)v? | sched_\w+ | posix_\w+
          | [gs]ete?[ugs]id | [gs]etpg\w+ | wait[34]? | mkfifo | f?chown | fchmod | nice | statvfs | getloadavg
          | add_dll_directory | startfile | O_(BINARY|CLOEXEC|DIRECTORY|NOFOLLOW|NONBLOCK) | RTLD_\w+)
    | signal\.(alarm | pause | setitimer | pthread_\w+ | SIG(ALRM|BREAK|BUS|CHLD|HUP|KILL|PIPE|QUIT|STOP|USR\d))
    | ctypes\.(Win\w+ | windll | wintypes)
    )(\..*)?""",
    re.VERBOSE,
)
FILES = re.compile(r"/(proc|tmp|opt|usr)(/\S*)?|/dev/(null|std\w+)|[\w./-]*\.(so(\.\d+)*|dll|exe)")


def findings(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if NAMES.fullmatch(alias.name))
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from filter(NAMES.fullmatch, (f"{node.module}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in (
            "sys",
            "platform",
            "os",
            "signal",
            "ctypes",
        ):
            yield from filter(NAMES.fullmatch, [ast.unparse(node)])
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and FILES.fullmatch(node.value):
            yield node.value


def test_no_other_installed_file_knows_it():
    paths = [path for folder in layers().keys() - {"packaging"} for path in (ROOT / folder).rglob("*.py")]
    found = {path.relative_to(ROOT).as_posix(): list(findings(path.read_bytes())) for path in paths}
    assert found.pop(HOST)
    assert {file: names for file, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "if sys.platform.startswith('win'): pass",
        "def f():\n    import fcntl",
        "from os import sched_getaffinity",
        "from resource import getrusage",
        "child.send_signal(signal.SIGKILL)",
        "CDLL('libcuda.so.1')",
        "open('/proc/meminfo')",
    ],
)
def test_each_way_of_knowing_is_seen(source):
    assert list(findings(source))
