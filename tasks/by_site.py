from collections import Counter, defaultdict

import p2pmr


def site_of(name):
    return name.partition("-")[0]


class BySite(p2pmr.Task):
    """Count the peers of each site, with one call to each other site. Names are like paris-web1."""

    name = "by-site"

    def generate_tree(self, ctx):
        sites = defaultdict(list)
        for name in ctx.arc:
            sites[site_of(name)].append(name)
        near = sites.pop(site_of(ctx.peer.name), [])
        halves = [half for half in (near[::2], near[1::2]) if half]
        return [p2pmr.Route(names[0], names[1:]) for names in (*sites.values(), *halves)]

    def map(self, ctx):
        return {site_of(ctx.peer.name): 1}

    def reduce(self, ctx, acc, value):
        return Counter(acc) + Counter(value)
