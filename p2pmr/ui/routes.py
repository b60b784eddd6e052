"""The dashboard's HTTP routes."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from p2pmr.errors import BadInput, Error
from p2pmr.ui import guard, showing, sql_editing, sql_results
from p2pmr.ui.commands import Commands
from p2pmr.ui.forms import Form
from p2pmr.ui.history import History
from p2pmr.ui.jobs import Jobs
from p2pmr.ui.pool import Pool

T = TypeVar("T")
STATIC = Path(__file__).with_name("static")


def application(pool: Pool, jobs: Jobs, token: str) -> ASGIApp:
    commands = Commands(pool)

    async def plan(request: Request) -> Any:
        return await commands.plan(await _form(request))

    async def start(request: Request) -> None:
        await commands.start(request.path_params["id"], await _form(request))

    async def run(request: Request) -> Any:
        query = asyncio.create_task(pool.run(request.path_params["id"], await _form(request)))
        hang_up = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([query, hang_up], return_when=asyncio.FIRST_COMPLETED)
            return query.result() if query.done() else None
        finally:
            query.cancel()  # which stops it on every peer, if the page was closed
            hang_up.cancel()

    def of_job(method: Callable[..., Any]) -> Callable[[Request], Awaitable[Any]]:
        return lambda request: jobs.ask(method, *request.path_params.values())

    async def lines(request: Request) -> Any:
        seen = request.query_params.get("seen", "")
        return pool.streams.feeds.after(
            request.path_params["id"], int(seen[:18]) if seen.isdecimal() else None
        )

    def target(request: Request) -> Awaitable[Any]:
        given = request.query_params
        return pool.target(given.get("on", ""), given.get("alive") == "true", given.get("task", ""))

    routes = [
        Route("/", lambda _: FileResponse(STATIC / "index.html")),
        Mount("/static", StaticFiles(directory=STATIC)),
        _api("GET /token", lambda _: asyncio.sleep(0)),  # the guard has checked it
        _api("GET /members", lambda _: pool.members()),
        _api("GET /target", target),
        _api("GET /tasks", lambda request: pool.tasks(request.query_params.get("name", ""))),
        _api("POST /queries/{id}", run),
        _api("GET /queries/{id}", lambda request: pool.progress(request.path_params["id"])),
        _api("DELETE /queries/{id}", lambda request: pool.stop(request.path_params["id"])),
        _api("GET /lines/{id}", lines),
        *_sql_routes(pool),
        *_keeping_routes(pool, History()),
        _api("POST /plans", plan),
        _api("POST /commands/{id}", start),
        _api("GET /commands/{id}", lambda request: commands.report(request.path_params["id"])),
        _api("DELETE /commands/{id}", lambda request: commands.stop(request.path_params["id"])),
        _api("GET /jobs", of_job(jobs.newest)),
        _api("GET /jobs/{id}", of_job(jobs.details)),
        _api("GET /jobs/{id}/logs", of_job(jobs.logs)),
        _api("GET /jobs/{id}/output", of_job(jobs.output)),
        _api("POST /jobs/{id}/cancel", of_job(jobs.cancel)),
    ]
    return guard.guarded(Starlette(routes=routes), token)


def _sql_routes(pool: Pool) -> list[Route]:
    async def columns(request: Request) -> Any:
        return await sql_editing.columns(pool.client, await _body(request, sql_editing.Named))

    async def places(request: Request) -> Any:
        return await asyncio.to_thread(sql_editing.places, await _body(request, sql_editing.Refusal))

    async def rows(request: Request) -> Any:
        answer, wanted = pool.answers[request.path_params["id"]], await _body(request, sql_results.Page)
        return await asyncio.to_thread(lambda: sql_results.page(answer.table(), wanted))

    return [
        _api("GET /sql/vocabulary", lambda _: asyncio.to_thread(sql_editing.vocabulary)),
        _api("POST /sql/columns", columns),
        _api("POST /sql/places", places),
        _api("POST /sql/rows/{id}", rows),
    ]


def _keeping_routes(pool: Pool, history: History) -> list[Route]:
    async def download(request: Request) -> Response:
        answer = pool.answers[request.path_params["id"]]
        data = await asyncio.to_thread(answer.file, request.path_params["kind"])
        return Response(data, media_type="application/octet-stream")

    async def command_line(request: Request) -> str:
        return await pool.command_line(await _form(request))

    async def add(request: Request) -> None:
        await asyncio.to_thread(history.add, await _form(request))

    def remove(request: Request) -> Awaitable[None]:
        return asyncio.to_thread(history.remove, request.path_params.get("id"))

    return [
        _api("GET /answers/{id}/{kind}", download),
        _api("POST /command-line", command_line),
        _api("GET /history", lambda _: asyncio.to_thread(history.entries)),
        _api("POST /history", add),
        _api("DELETE /history", remove),
        _api("DELETE /history/{id}", remove),
    ]


async def _form(request: Request) -> Form:
    return await _body(request, Form)


async def _body(request: Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.body(), type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadInput(f"bad form: {error}") from None


def _api(name: str, answer: Callable[[Request], Awaitable[Any]]) -> Route:
    async def respond(request: Request) -> Response:
        try:
            body, status = await answer(request), 200
        except Error as error:
            body, status = {"error": showing.start_of(str(error))}, 503 if error.exit_status == 3 else 400
        if isinstance(body, Response):
            return body
        return Response(json.dumps(body, separators=(",", ":")), status, media_type="application/json")

    method, path = name.split()
    return Route(f"/api{path}", respond, methods=[method])
