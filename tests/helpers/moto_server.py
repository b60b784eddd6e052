"""moto on a loopback port. Its writes take turns, since its conditional ones are not atomic as AWS's are."""

import logging
import sys
import threading

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import run_simple

moto, turn = DomainDispatcherApplication(create_backend_app), threading.Lock()


def application(environ, start_response):
    if environ.get("HTTP_X_AMZ_TARGET", "").endswith(".ReceiveMessage"):  # it may wait for a message
        return moto(environ, start_response)
    with turn:
        return list(moto(environ, start_response))


logging.getLogger("werkzeug").setLevel(logging.ERROR)
run_simple("127.0.0.1", int(sys.argv[1]), application, threaded=True)
