"""What Temporal's UI alone shows. Set SCREENSHOTS to a folder to keep pictures."""

import os
import shutil
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import free_port, until

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")

CODE = """
@app.agent(every="15m")
def sync_orders(shop: str, cursor: int = 0) -> Call:
    if cursor:
        raise Fatal("the shop answered 401") if "http" in shop else OSError("the shop answered 502")
    return sync_orders(shop, 20).after(0)

@app.cron("30 2 * * *", tz="Europe/Berlin", attempts=1)
def clear_cache():
    raise OSError("the disk is full")

@app.job(backoff="1h")
def send_mail(to: str):
    raise OSError("the inbox is full")
"""
# Chromium may resolve no name, so nothing leaves loopback.
FLAGS = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]


def test_the_ui_shows_each_kind_with_its_call_next_run_and_last_error(alone):
    alone.server.ui_port, alone.name = free_port(), "shop"
    alone.server.start()
    s = alone.write(CODE)
    alone.worker()
    agent = s.app.add(s.sync_orders("berlin"), group="berlin")
    marked_up = s.app.add(s.sync_orders("`[click](http://127.0.0.1/evil)"))
    job = s.app.add(s.send_mail("ada@example.com"), key="order-7")
    s.app.add(s.send_mail("grace@example.com"), attempts=1)
    s.app.run_now(s.clear_cache())
    alone.entry(agent, trouble="failing")
    alone.entry(marked_up, state="paused")
    alone.entry(job, state="retrying")
    until(lambda: len(s.app.list(state="dead")) == 2)
    cron = s.app.get(s.clear_cache()).id

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page(viewport={"width": 1400, "height": 850})

        def shows(picture, *texts):
            try:
                for text in texts:
                    expect(page.locator("body")).to_contain_text(text, timeout=20_000)
            finally:
                if folder := os.environ.get("SCREENSHOTS"):
                    page.screenshot(path=f"{folder}/{picture}.png")

        def visit(*parts):
            path = "/".join(quote(part, safe="") for part in parts)
            page.goto(f"http://127.0.0.1:{alone.server.ui_port}/namespaces/default/{path}")

        visit("workflows")
        shows("workflows", "shop/agent/berlin/sync_orders", "shop/cron/-/clear_cache")
        page.get_by_role("link", name=f"{cron}-").first.click()
        shows("cron-run", "the disk is full")
        visit("workflows", agent)
        page.get_by_role("tab", name="Memo").click()
        shows("agent", "sync_orders(shop='berlin', cursor=20)", "next run", "the shop answered 502")
        visit("workflows", marked_up)
        page.get_by_role("tab", name="User Metadata").click()
        shows("markup", "sync_orders")
        until(lambda: page.title() and any("evil" in f.content() for f in page.frames[1:]), 20)
        assert not any(frame.locator("a[href*=evil]").count() for frame in page.frames)
        visit("schedules", cron)
        shows("schedule", "Upcoming Runs", "30 2 * * *")
        visit("activities")
        shows("activities", "shop/dead/-/send_mail", job)
        page.get_by_role("link", name=job).first.click()
        shows("job", "ada@example.com", "the inbox is full")
