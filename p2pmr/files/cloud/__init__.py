"""Object stores: S3, GCS and Azure, and the client that every call to AWS goes through."""
