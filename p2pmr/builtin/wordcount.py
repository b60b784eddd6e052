"""The `wordcount` task. Between peers its counts travel as an Arrow stream."""

import heapq

import msgspec

import p2pmr
from p2pmr.files import Encoding, Exclude, codec_name

SHOWN_WORDS = 20


class WordCount(p2pmr.Task):
    """Count the words in files.

    Words are split at ASCII whitespace, and case is kept.
    """

    name = "wordcount"
    version = "1"

    class Args(msgspec.Struct, forbid_unknown_fields=True):
        paths: p2pmr.Paths
        encoding: Encoding = "utf-8"
        exclude: Exclude = []

        def __post_init__(self) -> None:
            codec_name(self.encoding)

    def map(self, ctx: p2pmr.Context) -> bytes:
        from p2pmr.builtin import grouping, words

        blocks = ctx.reader.blocks(ctx.map_arg.paths, ctx.map_arg.encoding, exclude=ctx.map_arg.exclude)
        return grouping.to_bytes(words.total(words.to_be_totalled(block.text for block in blocks)))

    def reduce(self, ctx: p2pmr.Context, acc: bytes, value: bytes) -> bytes:
        from p2pmr.builtin import grouping, words

        batches = grouping.from_bytes(acc).to_batches() + grouping.from_bytes(value).to_batches()
        return grouping.to_bytes(words.total(batches))

    def finish(self, ctx: p2pmr.Context, acc: bytes) -> dict[str, int]:
        from p2pmr.builtin import grouping, words

        return words.to_dict(grouping.from_bytes(acc))

    def render(self, value: dict[str, int]) -> p2pmr.Table:
        least = min(heapq.nlargest(SHOWN_WORDS, value.values()), default=0)
        rows = heapq.nsmallest(
            SHOWN_WORDS, ((-count, word) for word, count in value.items() if count >= least)
        )
        note = f"{sum(value.values()):,} words, {len(value):,} different."
        if more := len(value) - len(rows):
            note += f" {more:,} more are not shown; --json gives all."
        return p2pmr.Table(["word", "count"], [[word, -count] for count, word in rows], note)
