"""The dashboard on a pool of 64 real peers, and on the shared stores."""

import pytest
from browsing import button, dashboard, open_job, rows, run_task, type_command
from playwright.sync_api import expect
from servers import RedisServer, tls_options
from support import need

import p2pmr

pytestmark = pytest.mark.slow


class Parity(p2pmr.Job):
    def mapper(self, key, number):
        print("saw", number, self.args.get("note", ""))
        self.increment_counter("numbers", "seen")
        yield "odd" if number % 2 else "even", number

    def reducer(self, key, numbers):
        yield key, sum(numbers)


def check_parity_job(page, job):
    open_job(page, job)
    expect(page.locator("h2 .badge")).to_have_text("done")
    assert rows(page, "Counters") == [["numbers", "seen", "5"]]
    button(page, "Output").click()
    expect(page.get_by_label("Output")).to_have_text("even\t6\nodd\t4")
    button(page, "Logs").click()
    expect(page.get_by_label("Logs")).to_contain_text("saw 4")


def test_64_real_peers_are_listed_counted_and_commanded(blank):
    with dashboard("--local", 64) as ui:
        blank.goto(ui.link)
        blank.get_by_role("link", name="Pool").click()
        expect(blank.locator(".dot[data-state=alive]")).to_have_count(64)
        members = [row[:3] for row in rows(blank, "Members")]
        assert members == [[f"p{number}", "alive", p2pmr.__version__] for number in range(64)]
        run_task(blank, "count")
        expect(blank.locator(".large")).to_have_text("64")
        expect(blank.locator(".edge")).to_have_count(63)
        type_command(blank, "echo up\n[ $P2PMR_PEER_NAME != p41 ]", "")
        button(blank, "Run").click()
        button(blank, "Run on 64 peers").click()
        expect(blank.locator(".group h3")).to_have_text(
            ["p41 exited with 1", "p[0-40,42-63] (63) exited with 0"]
        )
        expect(blank.locator(".feed .line")).to_have_count(64)
        assert set(blank.locator(".feed .line").all_inner_texts()) == {
            f"p{number} up" for number in range(64)
        }


def test_a_job_in_an_aws_store_shows_its_output_from_s3(blank, aws, bucket):
    options = {"store": aws, "files": f"{bucket}/files", "workers": 1, "reducers": 1, "sorted": True}
    job = p2pmr.run_job(Parity, items=range(5), output=f"{bucket}/out", **options)
    with dashboard("--store", aws) as ui:
        blank.goto(ui.link)
        check_parity_job(blank, job)
        expect(blank.locator("main")).to_contain_text(f"output in {bucket}/out")


def test_a_rediss_store_is_shown_without_its_password_and_outlives_a_restart(blank, tmp_path):
    need("redis-server")
    secret, (port, cert, tls) = "a-long-secret", tls_options(tmp_path)
    with RedisServer(
        tmp_path / "redis", "--requirepass", secret, "--appendonly", "yes", "--appendfsync", "always", *tls
    ) as redis:
        url = f"rediss://:{secret}@127.0.0.1:{port}/0?ssl_ca_certs={cert}"
        options = {"store": url, "files": tmp_path / "files", "workers": 1, "reducers": 1, "sorted": True}
        job = p2pmr.run_job(Parity, items=range(5), output=tmp_path / "out", args={"note": secret}, **options)
        with dashboard("--store", url) as ui:
            blank.goto(ui.link)
            check_parity_job(blank, job)
            expect(blank.get_by_label("Logs")).to_contain_text("saw 4 ***")
            redis.kill()
            expect(blank.get_by_role("alert").first).to_be_visible()
            expect(blank.locator(".stale")).to_contain_text("saw 4")
            assert secret not in blank.content()
            redis.start()
            expect(blank.locator(".stale, .complaint:visible")).to_have_count(0)
            job.remove()
            expect(blank.get_by_role("alert")).to_contain_text("no job")
