"""Gives a forked worker its first job process quickly, from a spare that was forked beside it.

The spare is forked before the worker has a thread or an app. It is the worker's own child, and it
runs the very command that the worker asks for. Every later job process, such as a replacement or an
isolated one, starts as a new interpreter.
"""

import fcntl
import json
import os
import socket
import subprocess
import sys
from types import SimpleNamespace

from nextcall.worker.processes import process


def fork():
    """Return True in the spare, after it has run a job process to its end."""
    ours, theirs = socket.socketpair()
    if pid := os.fork():
        theirs.close()
        process.subprocess = SimpleNamespace(Popen=Spare(pid, ours).start)
        return False
    ours.close()
    _run_when_asked(theirs)
    return True


class Spare:
    """The worker's handle on the spare, with the parts of `subprocess.Popen` that it uses."""

    def __init__(self, pid, channel):
        self.pid, self.returncode = pid, None
        self._channel = channel

    def start(self, command, *, pass_fds, start_new_session):
        assert start_new_session
        process.subprocess = subprocess
        code, *arguments = command[command.index("-c") + 1 :]
        request = {"code": code, "arguments": arguments, "numbers": pass_fds}
        request |= {"cwd": os.getcwd(), "env": dict(os.environ)}
        with self._channel as channel:
            socket.send_fds(channel, [b"."], pass_fds)
            channel.sendall(json.dumps(request).encode() + b"\n")
            channel.recv(1)  # The spare closes its end once it has a session of its own.
        return self

    def poll(self):
        if self.returncode is None:
            has_exited, status = os.waitpid(self.pid, os.WNOHANG)
            if has_exited:
                self.returncode = os.waitstatus_to_exitcode(status)
        return self.returncode


def _run_when_asked(channel):
    with channel, channel.makefile("rb") as reader:
        descriptors = socket.recv_fds(channel, 1, 8)[1]
        if not descriptors:  # The worker has exited without starting a job process.
            return
        request = json.loads(reader.readline())
        os.setsid()
    _renumber(descriptors, request["numbers"])
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv = ["-c", *request["arguments"]]
    exec(request["code"], {})


def _renumber(descriptors, numbers):
    """Give the descriptors the numbers that they have in the worker."""
    above = max(*descriptors, *numbers) + 1
    copies = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, above) for descriptor in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    for copy, number in zip(copies, numbers, strict=True):
        os.dup2(copy, number)
        os.close(copy)
