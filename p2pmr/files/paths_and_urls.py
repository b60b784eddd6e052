"""What a job may read: the whole disk by path, and object stores by URL."""

from typing import TYPE_CHECKING, Any

from p2pmr.files import urls
from p2pmr.files.access import Access
from p2pmr.files.disk import Disk

if TYPE_CHECKING:
    from p2pmr.files.cloud.filesystem import Objects


class PathsAndUrls(Disk):
    """The whole disk, which passes URLs on to the object stores."""

    takes_urls = True

    def __init__(self) -> None:
        super().__init__(Access(anywhere=True), is_served=False)

    def info(self, path: str) -> dict[str, Any]:
        return _objects().info(path) if urls.scheme_of(path) else super().info(path)

    def ls(self, path: str) -> list[dict[str, Any]]:
        return _objects().ls(path) if urls.scheme_of(path) else super().ls(path)

    def open(self, path: str) -> Any:
        return _objects().open(path) if urls.scheme_of(path) else super().open(path)

    def exists(self, path: str) -> bool:
        return bool(self._kind(path))

    def isdir(self, path: str) -> bool:
        return self._kind(path) == "directory"

    def _kind(self, path: str) -> str:
        try:
            return str(self.info(path)["type"])
        except OSError:
            return ""


def _objects() -> "Objects":
    from p2pmr.files.cloud.filesystem import Objects  # an extra, and slow to import

    return Objects()
