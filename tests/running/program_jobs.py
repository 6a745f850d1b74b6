"""Jobs that start programs, and isolated jobs that act as if they owned their process."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import threading
import time

import psutil

from tests.kit import hold, make_app, note

app = make_app()
started = []


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def start_programs():
    """A plain one, one that ignores SIGTERM, one that has left its parent, and a fork."""
    note("alive at the start", [pid for pid in started if is_alive(pid)])
    plain = subprocess.Popen(["env", "-i", "sleep", "60"])
    stubborn = subprocess.Popen(["sh", "-c", "trap '' TERM; sleep 60"])
    orphan = subprocess.check_output(
        "sleep 60 >/dev/null & echo $!", shell=True, start_new_session=True
    )
    fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])
    fork.start()
    started.extend([plain.pid, stubborn.pid, int(orphan), fork.pid])
    note("programs", started[-4:])
    return plain


@app.job(timeout=1, attempts=2, backoff=0.01)
async def encode():
    start_programs()
    program = await asyncio.create_subprocess_exec("sleep", "60")
    started.append(program.pid)
    await program.wait()


@app.job(timeout=1, attempts=2, backoff=0.01)
def encode_plainly():
    start_programs().wait()


@app.job
def neighbour(detached: bool = False, waits: bool = True):
    note("neighbour", subprocess.Popen(["sleep", "60"], start_new_session=detached).pid)
    if waits:
        hold()


@app.job(isolated=True, attempts=1)
def use_an_alarm():
    found = signal.signal(signal.SIGALRM, lambda *_: None)
    return os.getpid(), found == signal.SIG_DFL, signal.alarm(60)


@app.job(isolated=True, attempts=1)
async def use_a_signal_on_the_loop():
    received = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, received.set)
    signal.raise_signal(signal.SIGUSR1)
    return await received.wait()


@app.job(isolated=True, timeout=0.3, attempts=1)
def clean_up_slowly():
    threading.Thread(target=hold, daemon=True).start()
    try:
        time.sleep(600)
    finally:
        time.sleep(1)
        note("cleaned up", os.getpid())
