"""The processes that are alive, read without ramjob's help."""

import ctypes
import os
import subprocess
from collections import namedtuple

# On Windows `line` has the program's path after the command line, and `started` tells a process from a later one
# with the same id.
Process = namedtuple("Process", "pid parent line started", defaults=[0])


def posix_processes():
    ps = ["/bin/ps", "-axww", "-o", "pid=", "-o", "ppid=", "-o", "stat=", "-o", "command="]
    for row in subprocess.check_output(ps, text=True, errors="replace").splitlines():
        pid, parent, state, *line = row.split(None, 3)
        if not state.startswith("Z"):
            yield Process(int(pid), int(parent), "".join(line))


def windows_processes():
    kernel32, handle = ctypes.WinDLL("kernel32"), ctypes.c_void_p
    kernel32.OpenProcess.restype = handle
    pids, size = (ctypes.c_uint32 * 16384)(), ctypes.c_uint32()
    if not kernel32.K32EnumProcesses(pids, ctypes.sizeof(pids), ctypes.byref(size)):
        raise ctypes.WinError()
    synchronize, query, read_memory, timed_out = 0x100000, 0x400, 0x10, 0x102
    for pid in pids[: size.value // 4]:
        if process := handle(kernel32.OpenProcess(synchronize | query | read_memory, False, pid)):
            if kernel32.WaitForSingleObject(process, 0) == timed_out:
                yield Process(pid, *parent_and_line(kernel32, process), start_time(kernel32, process))
            kernel32.CloseHandle(process)


def start_time(kernel32, process):
    times = [ctypes.c_uint64() for _ in range(4)]
    kernel32.GetProcessTimes(process, *map(ctypes.byref, times))
    return times[0].value


def parent_and_line(kernel32, process):
    def read(address, size):
        buffer = ctypes.create_string_buffer(size)
        kernel32.ReadProcessMemory(process, ctypes.c_void_p(address), buffer, ctypes.c_size_t(size), None)
        return buffer.raw

    def number(address, size):
        return int.from_bytes(read(address, size), "little")

    def string(address):
        return read(number(address + 8, 8), number(address, 2)).decode("utf-16-le", "replace")

    # PROCESS_BASIC_INFORMATION, then the PEB, then RTL_USER_PROCESS_PARAMETERS, as winternl.h has them.
    basic = (ctypes.c_uint64 * 6)()
    ctypes.WinDLL("ntdll").NtQueryInformationProcess(process, 0, basic, ctypes.sizeof(basic), None)
    parameters = number(basic[1] + 0x20, 8)
    return basic[5], f"{string(parameters + 0x70)} {string(parameters + 0x60)}"


def alive():
    """By id. Suspended ones are among them."""
    return {process.pid: process for process in (windows_processes if os.name == "nt" else posix_processes)()}


def family(pid):
    """A process and all that are below it."""
    everyone = alive()
    found = [everyone.pop(pid)]
    for member in found:
        # On Windows an orphan keeps its dead parent's id, which a younger process may have now.
        named = [other for other in everyone.values() if other.parent == member.pid]
        found += [everyone.pop(child.pid) for child in named if child.started >= member.started]
    return found


def kill(pid):
    """SIGKILL, or TerminateProcess."""
    os.kill(pid, 9)
