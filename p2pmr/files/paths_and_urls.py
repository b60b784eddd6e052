"""What a job may read: the whole disk by path, and object stores by URL."""

from typing import Any

from p2pmr.files import urls
from p2pmr.files.access import Access, Filesystem
from p2pmr.files.disk import Disk


class PathsAndUrls:
    takes_urls = True
    _disk = Disk(Access(anywhere=True), is_served=False)

    def info(self, path: str) -> dict[str, Any]:
        return self._holder(path).info(path)

    def ls(self, path: str) -> list[dict[str, Any]]:
        return self._holder(path).ls(path)

    def open(self, path: str) -> Any:
        return self._holder(path).open(path)

    def exists(self, path: str) -> bool:
        return bool(self._kind(path))

    def isdir(self, path: str) -> bool:
        return self._kind(path) == "directory"

    def _kind(self, path: str) -> str:
        try:
            return str(self.info(path)["type"])
        except OSError:
            return ""

    def _holder(self, path: str) -> Filesystem:
        if not urls.scheme_of(path):
            return self._disk
        from p2pmr.files.cloud.objects import Objects

        return Objects()
