"""The installed mrjob's own examples, run by mrjob and again with only their imports changed.

python benchmarks/mrjob_examples.py
"""

import io
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from harness import fair_environment, print_table
from warcio import WARCWriter

EXAMPLES = Path(find_spec("mrjob").origin).parent / "examples"
DOCUMENTS = EXAMPLES / "docs-to-classify"
RUNS = [
    ["mr_word_freq_count.py"],
    ["mr_wc.py"],
    ["mr_count_lines_right.py"],
    ["mr_count_lines_wrong.py"],
    ["mr_count_lines_by_file.py"],
    ["mr_most_used_word.py"],
    ["mr_most_used_word.py", "--stop-words-file", "few.txt"],
    ["mr_next_word_stats.py"],
    ["mr_log_sampler.py", "--sample-size", "100000"],  # all lines, since its choice is random
    ["mr_grep.py", "-e", "the [a-m]"],
    ["mr_words_containing_u_freq_count.py"],
    ["mr_phone_to_url.py"],
    ["mr_text_classifier.py"],
]
FAILURES = {
    "mr_boom.py": "BOOM",
    "mr_nick_nack.py": "HADOOP_OUTPUT_FORMAT, LIBJARS",
    "mr_spark_wordcount.py": "spark",
    "mr_jar_step_example.py": "cannot import name",
}


def run(folder, scratch, name, *options):
    # mrjob hands a folder to mapper_raw as if it were a file.
    own = {"mr_text_classifier.py": DOCUMENTS, "mr_phone_to_url.py": scratch / "crawl"}.get(name)
    inputs = sorted(own.iterdir()) if own else [scratch / "input"]
    command = [sys.executable, folder / name, "-r", "local", "--no-conf", *options, *inputs]
    return subprocess.run(command, cwd=scratch, capture_output=True, text=True)


def write_crawl(folder):
    """Write two files of web pages with telephone numbers, in Common Crawl's form. One is compressed."""
    folder.mkdir()
    for part, name in enumerate(["0.warc.wet", "1.warc.wet.gz"]):
        with (folder / name).open("wb") as file:
            writer = WARCWriter(file, gzip=name.endswith(".gz"))
            for page in range(part, 200, 2):
                text = io.BytesIO(f"Call 212-555-{page % 70:04} or (415) 555-{page:04}.".encode())
                url = f"http://host{page % 9}.example/{page}"
                writer.write_record(
                    writer.create_warc_record(url, "conversion", text, warc_content_type="text/plain")
                )


def printed(done):
    assert done.returncode == 0, done.stderr
    return sorted(done.stdout.splitlines())


def main():
    rows = []
    with fair_environment() as scratch:
        changed = shutil.copytree(EXAMPLES, scratch / "changed")
        for program in changed.glob("mr_*.py"):
            imports = r"from mrjob\.(job|step|protocol|compat|util|py2) "
            program.write_text(re.sub(imports, r"from p2pmr.mrjob.\1 ", program.read_text()))
        (scratch / "few.txt").write_text("the\nand\n")
        write_crawl(scratch / "crawl")
        (scratch / "input").mkdir()
        text = b"".join(path.read_bytes() for path in sorted(DOCUMENTS.iterdir())).splitlines(keepends=True)
        for number in range(3):
            (scratch / "input" / f"{number}.txt").write_bytes(b"".join(text[number::3]))
        for example in RUNS:
            theirs, ours = (printed(run(folder, scratch, *example)) for folder in (EXAMPLES, changed))
            verdict = f"the same {len(ours):,} lines"
            if example == ["mr_count_lines_wrong.py"]:  # a line for each map task, however many
                theirs, ours = (sum(int(line.split()[1]) for line in lines) for lines in (theirs, ours))
                verdict = "the same sum"
            assert ours and ours == theirs, f"mrjob and p2pmr disagree on {example}"
            rows.append([" ".join(example), verdict])
        for name, cause in FAILURES.items():
            done = run(changed, scratch, name)
            assert done.returncode and not done.stdout and cause in done.stderr, (name, done.stderr)
            rows.append([name, f"fails, and says {cause}"])
    print_table(["Example", "Result"], rows)


if __name__ == "__main__":
    main()
