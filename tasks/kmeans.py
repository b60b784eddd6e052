"""k-means by repeated queries: `python tasks/kmeans.py K FILE...` on the default pool.

Each line of a file is one point. A peer parses its lines once, and keeps them for the later rounds.
"""

import sys
import uuid

import numpy as np

import p2pmr


class KMeansStep(p2pmr.Task):
    """For each centre, the sum and the number of the points nearest to it."""

    name = "kmeans-step"

    def map(self, ctx):
        key = (ctx.map_arg["run"], ctx.index, ctx.count)  # another pool size means another share
        if key not in ctx.cache:
            rows = [line.replace(",", " ").split() for line in ctx.lines(ctx.map_arg["paths"])]
            ctx.cache[key] = np.array([row for row in rows if row], dtype=float)
        points, centres = ctx.cache[key], ctx.map_arg["centres"]
        if centres is None:
            return {"samples": points[:: max(1, len(points) // 100)].tolist()}
        points = points.reshape(-1, centres.shape[1])
        nearest = ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
        sums = np.zeros_like(centres)
        np.add.at(sums, nearest, points)
        return {"sums": sums, "counts": np.bincount(nearest, minlength=len(centres))}

    def reduce(self, ctx, acc, value):
        return {name: acc[name] + value[name] for name in acc}


def kmeans(client, k, paths, rounds=100):
    given = {"paths": paths, "run": uuid.uuid4().hex}
    samples = np.array(sorted(client.run(__file__, {**given, "centres": None}).value["samples"]))
    centres = samples[:1]
    while len(centres) < k:  # start from samples that lie far apart
        distances = ((samples[:, None] - centres) ** 2).sum(axis=2).min(axis=1)
        centres = np.vstack([centres, samples[distances.argmax()]])
    for _ in range(rounds):
        step = client.run(__file__, {**given, "centres": centres}).value
        counts = step["counts"][:, None]
        centres, before = np.where(counts > 0, step["sums"] / np.maximum(counts, 1), centres), centres
        if np.allclose(centres, before):
            break
    return centres


if __name__ == "__main__":
    with p2pmr.Client() as client:
        np.savetxt(sys.stdout, kmeans(client, int(sys.argv[1]), sys.argv[2:]), "%g")
