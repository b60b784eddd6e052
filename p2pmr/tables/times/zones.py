"""Time zones: their names, their abbreviations, and their offsets from UTC."""

import re
from contextlib import suppress
from datetime import timedelta, timezone, tzinfo
from functools import lru_cache

from p2pmr.errors import BadInput
from p2pmr.values.times import EPOCH

_NAMES_BY_HOURS_EAST = {
    -10: "HST", -9: "AKST", -8: "AKDT", -7: "MST", -6: "MDT", -5: "EST", -4: "EDT", -3.5: "NST",
    -3: "BRT", -2.5: "NDT", 0: "Z UTC GMT WET", 1: "WEST CET WAT", 2: "CEST EET SAST", 3: "EEST MSK IDT",
    5: "PKT", 7: "WIB", 8: "HKT SGT AWST PHT WITA", 9: "JST KST", 9.5: "ACST", 10: "AEST", 10.5: "ACDT",
    11: "AEDT", 12: "NZST", 13: "NZDT",
}  # fmt: skip
_USUAL = {name: int(hours * 3600) for hours, names in _NAMES_BY_HOURS_EAST.items() for name in names.split()}
_AMBIGUOUS = ("AST", "ADT", "BST", "CST", "CDT", "IST", "PST", "PDT")
"""PST is also Manila's, and a log with PDT has PST in winter."""
_RARE = """ACT ACWST AFT ALMT AMST AMT ANAT AQTT ART AZOST AZOT AZST AZT BDT BNT BOT BRST BTT CAT CCT CHADT
    CHAST CHUT CKT CLST CLT COT CVT CXT ChST EASST EAST EAT ECT EGST EGT FET FJST FJT FKST FKT FNT GALT GAMT
    GFT GILT GST GYT HADT HAST HDT HOVT ICT IOT IRDT IRKT IRST KGT KOST KRAT LHDT LHST MAGT MART MESZ MEST MET
    MEZ MHT MMT MSD MUT MVT MYT NCT NFT NOVT NPT NRT NUT OMST ORAT PET PETT PGT PMDT PMST PONT PWT PYST PYT
    QYZT RET SAKT SAMT SBT SCT SLST SRET SRT SST TAHT TJT TKT TLT TMT TOT TRT TVT ULAT UYST UYT UZT VET VLAT
    VOLT VUT WAKT WAST WFT WGST WGT WIT WSST WST YAKT YEKT"""
"""Those of the zone database, of its older editions and of Java. GET is left to HTTP."""
ABBREVIATIONS = [*_USUAL, *_AMBIGUOUS, *_RARE.split()]


@lru_cache(maxsize=64)
def zone_named(name: str | None) -> tzinfo | None:
    """Return the zone with this name. None stands for this machine's zone."""
    import zoneinfo

    if name is None:
        return None
    with suppress(ValueError, OSError, zoneinfo.ZoneInfoNotFoundError):
        if name.upper() in _USUAL:
            return timezone(timedelta(seconds=_USUAL[name.upper()]))
        if match := re.fullmatch(r"(?:UTC|GMT)?([+-])(\d\d?):?(\d\d)?", name):
            return timezone(timedelta(hours=int(match[2]), minutes=int(match[3] or 0)) * int(match[1] + "1"))
        return zoneinfo.ZoneInfo(name)
    raise BadInput(f"unknown zone {name!r}: write UTC, +02:00 or Europe/Paris")


def offsets(wall: int, written: str, zone: tzinfo | None) -> tuple[int, int] | None:
    """Return the seconds east of UTC at the first and the last time that a clock shows `wall` seconds.

    `written` is the zone that the stamp names, if any. An abbreviation means what it does in `zone`, or else
    what it usually does. A rare one stands for a given zone that has none of its own. Returns None if it has
    no such meaning.
    """
    try:
        if "/" in written:
            zone, written = zone_named(written), ""
        shown = EPOCH + timedelta(seconds=wall)
        moments = [shown.replace(tzinfo=zone, fold=fold) for fold in (0, 1)]
        is_rare = zone is not None and written not in _USUAL and written not in _AMBIGUOUS
        found = [
            wall - int(moment.timestamp())
            for moment in moments
            if not written
            or written == (own := (moment if zone else moment.astimezone()).tzname() or "")
            or (is_rare and not own.isalpha())
        ]
    except (ValueError, OverflowError, OSError, BadInput):
        return None
    if found:
        return found[0], min(found)  # in the hour that a clock skips, both are the offset before it
    return (_USUAL[written],) * 2 if written in _USUAL else None
