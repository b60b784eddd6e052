"""The engines that start a job's workers on other hosts: the peer pool, Ray and Dask."""
