"""An S3 bucket through boto3: the requests that obstore lacks, and the settings that obstore is given."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from p2pmr.common.retries import tries
from p2pmr.errors import StoreError
from p2pmr.files.cloud.aws_client import Refusal, Service, unless
from p2pmr.files.urls import Url

COPIED_BYTES = 256 << 20
DENIED = ("AccessDenied", "403")
_COPIES = 4
_DELETED_AT_ONCE = 1000
_TRANSIENT = ("InternalError", "SlowDown", "ServiceUnavailable")


class S3Bucket(Service):
    """Sends requests about one bucket through boto3. They raise StoreError."""

    def __init__(self, root: Url) -> None:
        super().__init__("s3", str(root))
        self._name = root.bucket

    def call(self, operation: str, **arguments: Any) -> Any:
        return super().call(operation, Bucket=self._name, **arguments)

    def obstore_settings(self) -> tuple[dict[str, Any], dict[str, Any]] | None:
        """Return settings and client options that send obstore where boto3 goes, if the bucket exists."""
        try:
            headers = self.call("head_bucket")["ResponseMetadata"]["HTTPHeaders"]
        except Refusal as refusal:  # a login may be limited to one prefix
            if refusal.code in ("404", "NoSuchBucket"):
                return None
            headers = refusal.headers
        region = headers.get("x-amz-bucket-region", self.client.meta.region_name)
        url = self.url_of("head_bucket", region, Bucket=self._name).rstrip("/")
        is_virtual = url.count("/") == 2 or not url.endswith(f"/{self._name}")
        settings = {
            "credential_provider": self._credentials,
            "region": region,
            "endpoint": url if is_virtual else url.rpartition("/")[0],
            "virtual_hosted_style_request": is_virtual,
        }
        options: dict[str, Any] = {"allow_http": url.startswith("http:")}
        if authorities := self.session._session.get_config_variable("ca_bundle"):
            options["root_certificate"] = Path(authorities).read_bytes()
        return settings, options

    def _credentials(self) -> dict[str, Any]:
        found = self.guarded(lambda: self.session.get_credentials().get_frozen_credentials())
        return {
            "access_key_id": found.access_key,
            "secret_access_key": found.secret_key,
            "token": found.token,
            "expires_at": datetime.now(UTC) + timedelta(minutes=9),
        }

    def create(self) -> None:
        """Create the bucket, unless this account has it already."""
        region = self.client.meta.region_name
        place = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
        with unless("BucketAlreadyOwnedByYou"):
            for _ in tries():
                with unless("OperationAborted"):  # somebody else is creating it
                    self.call("create_bucket", **place)
                    return

    def lacks(self, key: str) -> bool:
        """Return whether a listing proves the key absent. A limited login is denied a key that is."""
        with unless(*DENIED):
            first = self.call("list_objects_v2", Prefix=key, MaxKeys=1).get("Contents", ())
            return key not in [item["Key"] for item in first]
        return False

    def delete(self, keys: Sequence[str]) -> None:
        """Delete objects. Unlike obstore, this retries single keys and can name a marker such as `KEY/`."""
        for start in range(0, len(keys), _DELETED_AT_ONCE):
            left = keys[start : start + _DELETED_AT_ONCE]
            for _ in tries():
                named = {"Objects": [{"Key": key} for key in left], "Quiet": True}
                errors = self.call("delete_objects", Delete=named).get("Errors", ())
                errors = [error for error in errors if error["Code"] != "NoSuchKey"]
                left = [error["Key"] for error in errors]
                if not errors or any(error["Code"] not in _TRANSIENT for error in errors):
                    break
            if left:
                raise StoreError(f"{self.title}: cannot delete {left[0]}: {errors[0]['Code']}")

    def delete_if(self, key: str, e_tag: str) -> bool:
        """Delete the object if it has this tag. Return whether the server refused because it has another."""
        for _ in tries():
            try:
                self.call("delete_object", Key=key, IfMatch=e_tag)
            except Refusal as refusal:
                if refusal.code == "ConditionalRequestConflict":
                    continue
                if refusal.code == "PreconditionFailed":
                    return True
                if refusal.code != "NoSuchKey" and not (refusal.code in DENIED and self.lacks(key)):
                    raise
            return False
        raise StoreError(f"{self.title}: a conditional delete keeps failing")

    def deletes_on_condition(self, trial: str) -> bool:
        with unless("NotImplemented", "InvalidRequest", "InvalidArgument"):
            return self.delete_if(trial, f'"{"0" * 32}"')
        return False

    def upload_parts(self, key: str, parts: Iterable[bytes]) -> None:
        """Write an object of unknown size. Its parts may grow, while those of obstore have one size."""
        with self._uploading(key) as upload:
            sent, size = [], 0
            for number, part in enumerate(parts, 1):
                reply = self.call("upload_part", PartNumber=number, Body=part, **upload)
                sent.append({"PartNumber": number, "ETag": reply["ETag"]})
                size += len(part)
            try:
                self.call("complete_multipart_upload", MultipartUpload={"Parts": sent}, **upload)
            except Refusal as refusal:  # which a retry gets when only the first reply was lost
                if (
                    refusal.code != "NoSuchUpload"
                    or self.call("head_object", Key=key)["ContentLength"] != size
                ):
                    raise

    def copy_by_ranges(
        self, source: str, target: str, begun: Callable[[str], None], moved: Callable[[int], None]
    ) -> None:
        """Copy an object of any size within the store. `begun` gets the id by which `abort` stops that."""
        found = self.call("head_object", Key=source)
        size = found["ContentLength"]
        step = max(COPIED_BYTES, size // 9000)  # an upload has at most 10,000 parts

        def copy(start: int) -> dict[str, Any]:
            number, end = start // step + 1, min(start + step, size)
            reply = self.call(
                "upload_part_copy",
                PartNumber=number,
                CopySource={"Bucket": self._name, "Key": source},
                CopySourceRange=f"bytes={start}-{end - 1}",
                **upload,
            )
            return {"PartNumber": number, "ETag": reply["CopyPartResult"]["ETag"]}

        with self._uploading(target, Metadata=found["Metadata"]) as upload:
            begun(upload["UploadId"])
            parts = []
            with ThreadPoolExecutor(_COPIES) as threads:
                for part in threads.map(copy, range(0, size, step)):
                    parts.append(part)
                    moved(min(len(parts) * step, size))
            self.call("complete_multipart_upload", MultipartUpload={"Parts": parts}, **upload)

    @contextmanager
    def _uploading(self, key: str, **options: Any) -> Iterator[dict[str, str]]:
        """Begin a multipart upload and yield the arguments that name it. Abort it if the block fails."""
        upload = self.call("create_multipart_upload", Key=key, **options)["UploadId"]
        try:
            yield {"Key": key, "UploadId": upload}
        except BaseException:
            with suppress(StoreError):
                self.abort(key, upload)
            raise

    def abort(self, key: str, upload: str) -> None:
        with unless("NoSuchUpload"):
            self.call("abort_multipart_upload", Key=key, UploadId=upload)

    def abort_below(self, prefix: str) -> None:
        """Abort what killed workers began, which is billed until then. A limited login cannot list it."""
        place: dict[str, str] = {}
        with unless(*DENIED, "NotImplemented"):
            while True:
                page = self.call("list_multipart_uploads", Prefix=prefix, **place)
                for upload in page.get("Uploads", ()):
                    self.abort(upload["Key"], upload["UploadId"])
                if not page.get("IsTruncated"):
                    break
                place = {"KeyMarker": page["NextKeyMarker"], "UploadIdMarker": page["NextUploadIdMarker"]}
