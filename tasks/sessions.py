"""Each visitor's sessions, from a web log in Common Log Format, by secondary sort.

p2pmr job run tasks/sessions.py -i 'access.log*' -o sessions --arg gap=1800
"""

import re
from datetime import datetime

import p2pmr

REQUEST = re.compile(r'(\S+) \S+ \S+ \[([^]]+)\] "\S+ (\S+)')


class Sessions(p2pmr.Job):
    args = {"gap": 1800}
    sort_values = True

    def mapper(self, key, line):
        if match := REQUEST.match(line):
            visitor, time, page = match.groups()
            yield visitor, (int(datetime.strptime(time, "%d/%b/%Y:%H:%M:%S %z").timestamp()), page)
        else:
            self.increment_counter("sessions", "lines with no request")

    def reducer(self, visitor, requests):
        session = None
        for time, page in requests:
            if session and time - session["end"] > self.args["gap"]:
                yield visitor, session
                session = None
            session = session or {"start": time, "entry": page, "requests": 0}
            session["end"] = time
            session["requests"] += 1
        yield visitor, session
