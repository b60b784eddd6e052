"""What a job may read: the whole disk by path, and object stores by URL."""

from typing import Any

from fsspec import AbstractFileSystem

from p2pmr.files import urls
from p2pmr.files.access import Access
from p2pmr.files.disk import Disk


class Anywhere(AbstractFileSystem):  # type: ignore[misc]
    cachable = False
    takes_urls = True

    def __init__(self) -> None:
        super().__init__()
        self._disk = Disk(Access(anywhere=True))

    def info(self, path: str, **_: Any) -> Any:
        return self._holder(path).info(path)

    def ls(self, path: str, detail: bool = True, **_: Any) -> Any:
        return self._holder(path).ls(path, detail)

    def open(self, path: str, mode: str = "rb", **_: Any) -> Any:
        return self._holder(path).open(path, mode)

    def _holder(self, path: str) -> AbstractFileSystem:
        if not urls.scheme_of(path):
            return self._disk
        from p2pmr.files.objects import Objects

        return Objects()
