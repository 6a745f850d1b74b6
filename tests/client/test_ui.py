"""What Temporal's UI alone shows. Set SCREENSHOTS to a folder to keep pictures."""

import os
import shutil
from contextlib import suppress
from urllib.parse import quote

import pytest
from playwright.sync_api import Error, expect, sync_playwright

from tests.servers.ports import free_port
from tests.waiting import until

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")

# Chromium may resolve no name, so nothing leaves loopback.
FLAGS = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
# On a busy machine, a page of the UI can take this many milliseconds to draw itself.
PATIENCE = 90_000


def has_in_a_frame(page, text):
    with suppress(Error):  # A frame that is still loading has no content.
        return page.title() and any(text in frame.content() for frame in page.frames[1:])


@pytest.mark.timeout(400)
@pytest.mark.embedded
def test_the_ui_shows_each_kind_with_its_call_next_run_and_last_error(alone):
    alone.server.ui_port, alone.name = free_port(), "shop"
    alone.server.start()
    s = alone.use("client/ui_jobs.py")
    alone.worker()
    agent = s.app.add(s.sync_orders("berlin"), group="berlin")
    marked_up = s.app.add(s.sync_orders("`[click](http://127.0.0.1/evil)"))
    s.app.add(s.sync_orders("paris"), group="paris")
    alone.entry(s.app.add(s.sync_orders("rome"), group="rome"), state="paused")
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
        page.set_default_timeout(PATIENCE)

        def shows(picture, *texts):
            try:
                for text in texts:
                    expect(page.locator("body")).to_contain_text(text, timeout=PATIENCE)
            finally:
                if folder := os.environ.get("SCREENSHOTS"):
                    page.screenshot(path=f"{folder}/{picture}.png")

        def visit(*parts):
            path = "/".join(quote(part, safe="") for part in parts)
            page.goto(f"http://127.0.0.1:{alone.server.ui_port}/namespaces/default/{path}")

        def follow_link(id):
            alone.env["NEXTCALL_UI"] = f"http://127.0.0.1:{alone.server.ui_port}"
            page.goto(alone.cli("show", id).stdout.split("UI: ")[1].split()[0])

        def search(kind, query):
            visit(kind)
            page.goto(f"{page.url.partition('?')[0]}?query={quote(query)}")

        search("workflows", 'NextcallState="paused" OR NextcallState="retrying"')
        shows("states", "shop/agent/rome/sync_orders", "shop/agent/berlin/sync_orders")
        expect(page.locator("body")).not_to_contain_text("shop/agent/paris")
        search("activities", 'NextcallState="dead" AND ExecutionStatus="Running"')
        shows("dead", "shop/dead/-/send_mail")
        expect(page.locator("body")).not_to_contain_text(job)
        visit("workflows")
        shows("workflows", "shop/agent/berlin/sync_orders", "shop/cron/-/clear_cache")
        page.get_by_role("link", name=f"{cron}-").first.click()
        shows("cron-run", "the disk is full")
        follow_link(agent)
        shows("timeline", "sync_orders(shop='berlin'")
        expect(page.locator("body")).not_to_contain_text("`")
        page.get_by_role("tab", name="Memo").click()
        shows("agent", "sync_orders(shop='berlin', cursor=20)", "next run", "the shop answered 502")
        visit("workflows", marked_up)
        page.get_by_role("tab", name="User Metadata").click()
        shows("markup", "sync_orders")
        until(lambda: has_in_a_frame(page, "evil"))
        assert not any(frame.locator("a[href*=evil]").count() for frame in page.frames)
        follow_link(cron)
        shows("schedule", "Upcoming Runs", "30 2 * * *")
        follow_link(job)
        page.get_by_role("link", name=job).first.click()
        shows("job", "ada@example.com", "the inbox is full")
