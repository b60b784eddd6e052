"""`p2pmr store`."""

import click

from p2pmr.errors import BadInput


@click.group()
def store() -> None:
    """Look after a job store on AWS."""


@store.command()
@click.argument("url", metavar="aws://PREFIX")
def rm(url: str) -> None:
    """Delete the store's table, queues and bucket, with the records and data of all its jobs.

    It is refused while a job is running. Buckets that you named yourself stay.
    """
    from p2pmr.files.urls import scheme_of
    from p2pmr.jobs.lifecycle.stored_job import StoredJob, job_ids
    from p2pmr.jobs.stores import open_stores

    if scheme_of(url) != "aws":
        raise BadInput("only an aws:// store has resources to remove; for jobs, see `p2pmr job rm`")
    from p2pmr.jobs.stores.aws import Resources

    resources = Resources(url)
    if resources.bucket(create=False):
        stores = open_stores(url)
        for job in job_ids(stores, "active"):
            if StoredJob(stores, job).phase().state == "running":
                raise BadInput(f"job {job} is running; wait for it, or cancel it")
    removed = [f"removed {what}" for what in resources.remove()]
    click.echo("\n".join(removed) or f"{resources.url} has nothing to remove", err=True)
