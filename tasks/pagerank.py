"""PageRank in chained steps. Each line of the input is a link: a page, white space, and a page.

Ranks are scaled so that a page with no link to it has 1 - damping.

p2pmr job run tasks/pagerank.py -i links.txt -o ranks --arg rounds=10
"""

import p2pmr


class PageRank(p2pmr.Job):
    args = {"rounds": 10, "damping": 0.85}

    def steps(self):
        return [
            p2pmr.Step(mapper=self.read_link, reducer=self.gather_links),
            *[p2pmr.Step(mapper=self.share_rank, reducer=self.sum_shares)] * self.args["rounds"],
            p2pmr.Step(mapper=self.keep_rank),
        ]

    def read_link(self, key, line):
        if line.strip():
            page, target = line.split()
            yield page, target
            yield target, None

    def gather_links(self, page, targets):
        yield page, {"rank": 1.0, "links": sorted(set(targets) - {None})}

    def share_rank(self, page, node):
        yield page, node["links"]
        for target in node["links"]:
            yield target, node["rank"] / len(node["links"])

    def sum_shares(self, page, items):
        links, received = [], 0.0
        for item in items:
            if isinstance(item, list):
                links = item
            else:
                received += item
        damping = self.args["damping"]
        yield page, {"rank": 1 - damping + damping * received, "links": links}

    def keep_rank(self, page, node):
        yield page, node["rank"]
