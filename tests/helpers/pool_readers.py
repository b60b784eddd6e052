"""The readers that the peers of a local pool have."""

from p2pmr.files.shared.folders import Sharers
from p2pmr.files.shared.sharing import SharingReader


def pool_reader(access, index, count, listings=None):
    names = [f"reader{number}" for number in range(count)]
    return SharingReader(access, names[index], [Sharers(" ".join(names))], listings)
