"""Random keys through Hadoop's own classes, from the jars in pyspark. It needs a JDK, and is run by name:

pytest tests/jobs/streaming/against_hadoop.py
"""

import random
import subprocess
from collections import Counter
from importlib.resources import files
from pathlib import Path

from p2pmr.jobs.shuffle import sorting
from p2pmr.jobs.streaming import aggregate, fields, flags

PARTITIONS = 9973
TEXT = [b"a", b"b", b":", b":", b"0", b"7", b"\0", "é".encode(), "😀".encode(), b"\xff", b"\xed\xa0", b"\x80"]
NUMBERS = [b"0", b"0", b"1", b"5", b"9", b"-", b".", b":", b":", b"x", b" "]


def hadoop(questions):
    lines = "".join(
        "|".join([kind, options, *map(bytes.hex, keys)]) + "\n" for kind, options, keys in questions
    )
    command = ["java", "-cp", f"{files('pyspark')}/jars/*", Path(__file__).with_name("Reference.java")]
    done = subprocess.run(command, input=lines, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return zip(questions, map(str.split, done.stdout.splitlines()), strict=True)


def some_keys(chance, alphabet, count=400):
    return [b"".join(chance.choices(alphabet, k=chance.randrange(14))) for _ in range(count)]


def some_options(chance, letters):
    def one():
        first, last = sorted(chance.choices([1, 2, 3], k=2))
        end = chance.choice(["", f",{last}", f",{last}", f",{last}.{chance.randint(3, 5)}"])
        start = chance.choice(["", ".1", ".3"] if end != f",{last}" else [""])
        return f"-k{first}{start}{end}{chance.choice(letters)}"

    shared = chance.choice(letters)
    return " ".join([f"-{shared}"] * bool(shared) + [one() for _ in range(chance.randrange(3))])


def test_partitioners():
    chance = random.Random(1)
    questions = [("hash", "", some_keys(chance, TEXT, 5000))]
    questions += [("fields", some_options(chance, [""]), some_keys(chance, TEXT)) for _ in range(200)]
    for (kind, options, keys), answers in hadoop(questions):
        if kind == "hash":
            ours = fields.hash_partitions(sorting.binary(keys), PARTITIONS)
        else:
            ours = fields.field_partitions(sorting.binary(keys), flags.key_ranges(options), b":", PARTITIONS)
        assert ours.tolist() == list(map(int, answers)), options


def comparisons(questions):
    """Our sign and Hadoop's for each pair of keys that Hadoop can order."""
    for (_, options, keys), answers in hadoop([("compare", *question) for question in questions]):
        ours = fields.sort_bytes(sorting.binary(keys), flags.key_ranges(options), b":").to_pylist()
        for place, answer in zip(range(0, len(keys), 2), map(int, answers), strict=True):
            a, b = ours[place : place + 2]
            if answer != 9:
                yield (a > b) - (a < b), answer, options, keys[place : place + 2]


def check(found, at_least):
    assert len(found) > at_least
    wrong = sorted((each for each in found if each[0] != each[1]), key=lambda each: len(str(each)))
    assert not wrong, f"{len(wrong)} of {len(found)}: {wrong[:12]}"


def test_the_comparator_on_text():
    chance = random.Random(2)
    options = filter(None, (some_options(chance, ["", "r"]) for _ in range(300)))
    check(list(comparisons((each, some_keys(chance, TEXT)) for each in options)), 30_000)


def test_the_comparator_on_numbers():
    chance = random.Random(4)

    def number():
        # No number comes both with and without leading zeros: Hadoop does not let 10 and 010 tie.
        whole = chance.choice(["1", "9", "10", "007", "25", "123456789012345678901234"])
        return chance.choice(["", "-"]) + whole + chance.choice(["", "", ".5", ".50", ".05", ".125"])

    def keys():
        return [":".join(number() for _ in range(chance.randint(2, 3))).encode() for _ in range(2000)]

    options = ["-k1,1n", "-k2,2nr -k1,1", "-n -k3,3 -k1,1r", "-nr -k2,2 -k1,1", "-k1,1 -k3,3nr"]
    check(list(comparisons((each, keys()) for each in options * 6)), 20_000)


def test_the_comparator_on_what_is_partly_a_number():
    """Where the numbers are equal, Hadoop goes by one more byte. Here they tie."""
    chance = random.Random(5)
    found = comparisons((each, some_keys(chance, NUMBERS)) for each in ["-n", "-nr", "-k2,2n"] * 50)
    check([each for each in found if each[0]], 10_000)


def test_aggregates():
    chance = random.Random(3)
    makers = {
        "LongValueSum LongValueMax LongValueMin": lambda: b"%d" % chance.randint(-(10**12), 10**12),
        "StringValueMax StringValueMin UniqValueCount": lambda: b"%d" % chance.randrange(30),
        "DoubleValueSum": lambda: b"%r" % (chance.randint(-999, 999) * 2.0 ** chance.randint(-12, 20)),
        "ValueHistogram": lambda: b"i%d\t%d" % (chance.randrange(9), chance.randint(1, 5)),
    }
    questions = [
        ("aggregate", kind, [make() for _ in range(chance.randint(1, 40))])
        for kinds, make in makers.items()
        for kind in kinds.split() * 50
    ]
    for (_, kind, values), answer in hadoop(questions):
        records = [(f"{kind}:id".encode(), *counted) for counted in sorted(Counter(values).items())]
        ((_, ours),) = aggregate.aggregated(records)
        assert ours.decode().split() == answer, kind
