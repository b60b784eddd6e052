"""The credentials of a peer that has no bundle. Each host that shares the home has its own."""

from p2pmr.common import logs
from p2pmr.errors import Error
from p2pmr.queries.trust import credentials, keys
from p2pmr.queries.trust.credentials import Credentials
from p2pmr.queries.trust.keyring import holder_of


def load() -> Credentials:
    """Return this host's credentials. The home's authority issues them on first use."""
    first, name = credentials.load("peer"), credentials.host_name()
    if (maker := holder_of(first).identity.name) == name:
        return first
    path = credentials.folder() / "hosts" / f"{name}.json"
    if stored := credentials.read_texts(path, *Credentials._fields):
        return credentials.renewed(Credentials(*stored))
    from p2pmr.queries.trust.issuing import Issuer

    try:
        key = keys.generate()
        own = Issuer().certify(name, keys.private(key).public_key(), {})._replace(key=key)
        credentials.write_texts(path, **own._asdict())
    except (Error, OSError) as error:
        logs.warning(f"using the key of {maker}, since this host cannot get its own: {error}")
        return first
    return own
