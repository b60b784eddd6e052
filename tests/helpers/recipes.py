"""Reads a page's console examples, and runs them as a user would."""

import re
import subprocess

# What differs between runs: durations, and the ids of jobs.
VARYING = re.compile(r"\d+(\.\d+)? s\b|\d{8}-\d{6}-\w+")


def sections(page):
    """The text under each of the page's second-level titles."""
    return dict(re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", page.read_text(), re.S | re.M))


def write_files(text, folder):
    """Saves each example whose first line is a comment that names its file."""
    for content, name in re.findall(r"^```\w+\n((?:#|--) (\w+\.\w+)\n.*?)^```", text, re.S | re.M):
        (folder / name).write_text(content)


def commands(text):
    """Each command of the console examples, with what it is shown to print."""
    for example in re.findall(r"^```console\n(.*?)^```", text, re.S | re.M):
        yield from re.findall(r'^\$ ((?:[^"\n]|"[^"]*")*)\n((?:(?!\$ ).*\n)*)', example, re.M)


def transcript(text, folder, env):
    """Runs the commands in order, and yields each with what it printed to a terminal."""
    status = 0
    for command, _ in commands(text):
        done = subprocess.run(
            ["sh", "-c", f"(exit {status}); {command}"],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        status = done.returncode
        yield command, done.stdout.replace(str(folder), "/home/me")


def steady(pairs):
    return [(command, VARYING.sub("_", output)) for command, output in pairs]
