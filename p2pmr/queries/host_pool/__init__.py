"""Host pools: a peer on each of several hosts, started through ssh or Slurm."""
