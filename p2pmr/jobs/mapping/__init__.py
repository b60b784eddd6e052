"""`p2pmr.map`, which runs a function over a list as a job."""
