"""Says which addresses a caller dials for a host pool. It loads neither gRPC nor, unless needed, asyncio."""

from p2pmr.queries.host_pool.record import Record


def entries(pool: Record) -> list[str]:
    if pool.route == "tunnel" and pool.members:
        from p2pmr.queries.host_pool import tunnel

        return tunnel.entries(pool)
    return [host.entry(pool.route) for host in pool.members]
