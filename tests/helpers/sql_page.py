"""Steps in the dashboard's SQL view."""

from browsing import button
from playwright.sync_api import expect


def editor(page):
    return page.get_by_role("textbox", name="SQL")


def open_sql(page):
    page.get_by_role("link", name="SQL", exact=True).click()
    expect(page.locator(".guide summary").first).to_be_visible()


def ask(page, query, zone="UTC"):
    open_sql(page)
    editor(page).fill(query)
    page.get_by_label("Time zone").fill(zone)
    button(page, "Run").click()
    expect(button(page, "Run")).to_be_enabled()
