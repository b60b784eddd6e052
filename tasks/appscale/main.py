"""Each node draws its share of some random numbers, and one reducer adds them up: python main.py [COUNT]"""

import sys
from itertools import pairwise

from p2pmr.appscale import getMRLogs, getMROutput, getNumOfNodes, putMRInput, runMRJob

count, nodes = int(sys.argv[1]) if sys.argv[1:] else 100_000, getNumOfNodes()
edges = [count * node // nodes for node in range(nodes + 1)]
putMRInput("".join(f"{start + 1}\t{end}\n" for start, end in pairwise(edges)), "ranges")
runMRJob("map.rb", "reduce.rb", "ranges", "sum")
print(getMROutput("sum"), end="")
print(getMRLogs("sum"), end="", file=sys.stderr)
