"""Word count as a plain Python job.

p2pmr job run tasks/word_frequency.py -i 'books/*.txt' -o counts
"""

import p2pmr


class WordFrequency(p2pmr.Job):
    def mapper(self, key, line):
        for word in line.split():
            yield word, 1

    def combiner(self, word, counts):
        yield word, sum(counts)

    def reducer(self, word, counts):
        yield word, sum(counts)
