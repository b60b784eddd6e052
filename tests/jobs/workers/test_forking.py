"""The child that `job run` forks is like any other."""

from job_helpers import command, job_file, lines, write


def test_it_has_neither_the_arguments_nor_the_files_of_the_command():
    job_file("""
        def mapper(self, *_):
            files = [os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]
            yield len(sys.argv), os.path.realpath("lock") in files
    """)
    write("in", "a\n")
    with open("lock", "w") as lock:
        command("job run job.py -i in -o out --workers 1", pass_fds=[lock.fileno()])
    assert lines() == ["1\tfalse"]


def test_the_caller_may_ignore_its_own_children():
    write("in", "b\na\n")
    command("job run sort -i in -o out", prefix=["env", "--ignore-signal=CHLD"])
    assert lines() == ["a", "b"]
