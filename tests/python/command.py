"""Runs `longwave` as a user does: in a process of its own."""

import json
import os
import subprocess
import sys

PATIENCE_S = 120  # Turns a hang into a failure; it measures nothing.


def command_line(*arguments):
    return [sys.executable, "-m", "longwave", *map(str, arguments)]


def longwave(*arguments, stdin=b"", env=None):
    done = subprocess.run(
        command_line(*arguments),
        input=stdin,
        capture_output=True,
        env=os.environ | (env or {}),
        timeout=PATIENCE_S,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done


def records(*arguments, **how):
    done = longwave(*arguments, "--json", **how)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def refusal(*arguments, **how):
    """The one message that bad input must get."""
    done = longwave(*arguments, **how)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    (message,) = [line for line in done.stderr.splitlines() if not line.startswith("note: ")]
    return message
