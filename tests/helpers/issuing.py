"""Bundles from the home's authority, and peers that run on them."""

from datetime import timedelta

from p2pmr.queries.trust.issuing import Issuer
from p2pmr.queries.trust.roles import Identity

YEAR = timedelta(days=365)


def issued(role, name=None, life=YEAR, scope="", confined=False, **options):
    return Issuer().bundle(Identity(role, name or role), life, options, scope, confined)
