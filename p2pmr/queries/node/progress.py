"""Tells each parent and caller, once a beat, how its requests are getting on."""

from collections import defaultdict

from p2pmr.queries.node.computation import Computations
from p2pmr.queries.node.coverage import Reasons
from p2pmr.queries.node.events import Effects, ReportProgress, Send
from p2pmr.queries.node.messages import CallId, Working
from p2pmr.queries.node.table import Contact


def report(computations: Computations, patience: float, out: Effects) -> None:
    working: defaultdict[Contact, list[tuple[CallId, int]]] = defaultdict(list)
    absences: defaultdict[Contact, list[tuple[CallId, Reasons]]] = defaultdict(list)
    for _, each in sorted(computations.items()):
        if each.beats < 2:  # most are over before anyone wonders
            continue
        absent = each.absent(patience) if each.query.streams else ()
        if isinstance(each.parent, Contact):
            working[each.parent].append((each.request.call, each.answered()))
            absences[each.parent] += [(each.request.call, absent)] if absent else []
        elif each.parent is not None:
            answered = 0 if each.second_round else each.answered()
            out.append(ReportProgress(each.parent, answered, each.request.terms.count, absent))
    out.extend(
        Send(parent, Working(tuple(calls), tuple(absences[parent]))) for parent, calls in working.items()
    )
