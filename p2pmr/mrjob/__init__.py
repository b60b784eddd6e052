"""mrjob's programs, on the job engine. Put `p2pmr.` before `mrjob` in their imports."""

from p2pmr.mrjob.job import MRJob
from p2pmr.mrjob.step import MRStep

__all__ = ["MRJob", "MRStep"]
