"""The SQL view, in headless Chromium."""

import pytest
from browsing import button, dashboard, rows
from playwright.sync_api import expect
from sql_page import ask, editor, open_sql

pytestmark = pytest.mark.slow

MARKUP = "<img src=x>"


@pytest.fixture
def per_minute(tmp_path):
    """Two groups over ten minutes, newest first. One has no row in minute 9."""
    lines = [
        f"2026-03-01T12:0{minute}:30Z,{shop},{minute + extra}"
        for minute in range(10)
        for shop, extra in ((MARKUP, 2**60 + 1), ("west", 100))
        if (minute, shop) != (9, "west")
    ]
    (tmp_path / "sales.csv").write_text("\n".join(["time,shop,amount", *lines, ""]))
    return (
        f"SELECT date_trunc('minute', time) AS minute, shop, sum(amount) AS total\n"
        f"FROM '{tmp_path}/sales.csv' GROUP BY ALL ORDER BY minute DESC, shop; -- newest first"
    )


def drag(page, start, end):
    page.locator(".u-over").scroll_into_view_if_needed()
    box = page.locator(".u-over").bounding_box()
    page.mouse.move(box["x"] + start * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + end * box["width"], box["y"] + 50, steps=3)
    page.mouse.up()


def test_the_editor_completes_tables_and_the_columns_of_the_peers_files(page, tmp_path):
    (tmp_path / "a.csv").write_text(f"unit price,{MARKUP}\n2.50,x\n")
    open_sql(page)
    editor(page).press_sequentially("FROM proc")
    page.keyboard.press("Tab")
    editor(page).press_sequentially(" SELECT memo")
    page.keyboard.press("Enter")
    expect(editor(page)).to_have_value("FROM processes SELECT memory")
    editor(page).fill(f"FROM '{tmp_path}/a.csv' SELECT ")
    expect(page.locator(".named li")).to_contain_text(["unit priceDOUBLE", f"{MARKUP}VARCHAR"])
    editor(page).press_sequentially("uni")
    page.get_by_role("option", name="unit price").click()
    page.keyboard.press("Control+Enter")
    assert rows(page, "Value") == [["2.5"]]


def test_every_example_runs(blank, tmp_path):
    line = '10.0.0.1 - - [01/Mar/2026:12:00:00 +0000] "GET /a HTTP/1.1" 500 5 "-" "curl" 0.250\n'
    (tmp_path / "access.log").write_text(line)
    with dashboard("--local", 1, cwd=tmp_path) as ui:
        blank.goto(ui.link)
        open_sql(blank)
        examples = blank.get_by_role("list", name="Examples").get_by_role("button").all()
        assert len(examples) > 3
        for example in examples:
            example.click()
            button(blank, "Run").click()
            expect(blank.locator(".asked")).to_contain_text(editor(blank).input_value())
            expect(blank.locator("h2 .badge")).to_have_text("complete")


@pytest.mark.parametrize(
    ("query", "place", "marked"),
    [
        ("SELECT '😀',\n  nmae FROM processes", "Line 2, column 3: ", "nmae"),
        ("SELECT '😀' FROM peers WHERE ORDER BY 1", "Line 1, column 29: ", "ORDER"),
    ],
)
def test_an_error_is_marked_where_it_is(page, query, place, marked):
    ask(page, query)
    expect(page.get_by_role("alert")).to_contain_text(place)
    expect(page.locator(".editor mark")).to_have_text(marked)


def test_values_stay_exact_and_all_rows_are_sorted_and_paged(page):
    exact = f"{2**100 + 1} AS big, 0.10000000000000000001 AS share, NULL AS nothing"
    ask(page, f"SELECT {exact}, TIMESTAMPTZ '2026-03-01 12:00:00.000001Z'::TEXT AS t", zone="Asia/Kathmandu")
    expected = [str(2**100 + 1), "0.10000000000000000001", "NULL", "2026-03-01 17:45:00.000001+05:45"]
    assert rows(page, "Value") == [expected]
    ask(page, f"SELECT unnest(range(2500)) + {2**62} AS n")
    expect(page.locator(".table .pager")).to_contain_text("of 2,500")
    button(page.locator("thead"), "n").click()
    expect(page.locator("td").first).to_have_text(str(2**62 + 2499))
    button(page, "Next").click()
    expect(page.locator("td").first).to_have_text(str(2**62 + 2399))


def test_each_group_has_a_line_with_exact_readings_in_the_querys_zone(page, per_minute):
    ask(page, per_minute, zone="Asia/Kathmandu")
    legend = page.get_by_role("group", name="Lines")
    expect(legend.get_by_role("button")).to_have_text([f"{MARKUP}{2**60 + 10}", "west\u2013"])
    page.locator(".u-over").hover(position={"x": 1, "y": 50})
    expect(legend.get_by_role("button")).to_have_text([f"{MARKUP}{2**60 + 1}", "west100"])
    expect(legend.locator("time")).to_have_text("2026-03-01 17:45:00+05:45")
    legend.get_by_role("button", name="west").click()
    expect(legend.locator("[aria-pressed=true]")).to_contain_text(["west"])


@pytest.mark.parametrize(
    ("seconds", "is_joined"),
    [([0, 7, 20, 21, 50, 100], True), ([0, 60, 120, 540, 600], False), ([0, 1, 2, 3, 10], False)],
)
def test_a_line_joins_irregular_times_and_breaks_at_a_missing_bucket(page, seconds, is_joined):
    ask(page, f"SELECT to_timestamp(1772366400 + unnest({seconds})) AS time, 1 AS n")
    has_colour_at_three_quarters = """canvas => {
        const { data } = canvas.getContext("2d").getImageData(0.75 * canvas.width, 0, 1, canvas.height);
        return data.some((blue, at) => at % 4 === 2 && blue > 220 && data[at + 1] > 100);
    }"""
    assert page.locator(".plot canvas").evaluate(has_colour_at_three_quarters) == is_joined


def test_rows_that_form_no_lines_are_not_drawn_over_time(page):
    numbers = "SELECT unnest(range(100)) AS n"
    ask(page, f"SELECT to_timestamp(n) AS time, 'request ' || n % 98 AS request, n FROM ({numbers})")
    assert len(rows(page, "Value")) == 100
    expect(page.locator(".series")).to_have_count(0)


def test_dragging_narrows_the_query_and_back_and_widen_undo_it(page, per_minute):
    ask(page, per_minute, zone="Asia/Kathmandu")
    whole = rows(page, "Value")
    assert len(whole) == 19
    drag(page, 1.5 / 9, 6.5 / 9)
    expect(page.locator("tbody tr")).to_have_count(10)
    assert rows(page, "Value") == whole[5:15]
    drag(page, 3.5 / 4, 0.5 / 4)
    expect(page.locator("tbody tr")).to_have_count(6)
    assert editor(page).input_value().count("BETWEEN") == 1
    expect(page.locator(".narrowed")).to_contain_text("17:48:00+05:45 \u2013 2026-03-01 17:50:00+05:45")
    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(10)
    button(page, "Widen").click()
    expect(page.locator("tbody tr")).to_have_count(19)
    assert rows(page, "Value") == whole


@pytest.mark.parametrize(
    "columns",
    [
        """DATE '2026-03-27' + n::INT AS "the ""day"" <b>", n""",
        "TIMESTAMPTZ '2026-10-25 00:00:00Z' + to_minutes(30 * n) AS time, n",  # 02:00 comes twice
        "make_timestamp_ns(1772366400000000001 + n * 1000000000) AS n, n",
    ],
)
def test_a_drag_takes_exactly_the_covered_rows_of_any_kind_of_time(page, columns):
    ask(page, f"WITH t AS (SELECT unnest(range(5)) AS n) SELECT {columns} FROM t ORDER BY 2", "Europe/Berlin")
    whole = rows(page, "Value")
    drag(page, 0.5 / 4, 2.5 / 4)
    expect(page.locator("tbody tr")).to_have_count(2)
    assert rows(page, "Value") == whole[1:3]


def test_a_refresh_repeats_what_ran_and_keeps_the_order_and_the_draft(page, tmp_path):
    def save(text):
        (tmp_path / "new").write_text(text)
        (tmp_path / "new").rename(tmp_path / "a.csv")

    save("n\n1\n2\n")
    ask(page, f"FROM '{tmp_path}/a.csv' ORDER BY n")
    button(page.locator("thead"), "n").click()
    button(page, "Command line").click()
    editor(page).fill("SELECT 'half typed")
    page.get_by_label("Refresh").select_option("5 s")
    save("n\n1\n2\n3\n")
    expect(page.locator("td")).to_have_text(["3", "2", "1"])
    (tmp_path / "a.csv").unlink()
    expect(page.locator(".stale td")).to_have_text(["3", "2", "1"])
    expect(page.get_by_role("alert")).to_contain_text("a.csv")
    save("n\n4\n")
    expect(page.locator("td")).to_have_text(["4"])
    expect(page.locator(".stale")).to_have_count(0)
    expect(page.get_by_label("Equal command line")).to_contain_text("a.csv")
    expect(editor(page)).to_have_value("SELECT 'half typed")
