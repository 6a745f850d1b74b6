"""The web page's screens and buttons, on the test clock and with no script."""

from bs4 import BeautifulSoup

from nextcall.web import Access
from tests.console.conftest import visitor


class Screen:
    def __init__(self, client, response):
        self.client, self.response = client, response
        self.html = BeautifulSoup(response.text, "html.parser")
        self.text = " ".join(self.html.main.get_text(" ").split())

    @classmethod
    def at(cls, client, path, **fields):
        return cls(client, client.get(path, params=fields))

    def click(self, words):
        """Follow the first link, or press the first button, that has these words."""
        found = next(one for one in self.html.main.select("a, button") if words in one.get_text())
        if found.name == "a":
            return Screen(self.client, self.client.get(self.response.url.join(found["href"])))
        form = found.find_parent("form")
        fields = {one["name"]: one["value"] for one in form.select("input")}
        return Screen(self.client, self.client.post(form["action"][2:], data=fields))

    @property
    def calls(self):
        return [one.get_text() for one in self.html.select("td.lead code")]


def test_an_empty_app_says_so(admin):
    assert "All is well" in Screen.at(admin, "").text
    assert "No jobs" in Screen.at(admin, "list").text
    assert "Nothing matches" in Screen.at(admin, "list", group="acme", state="").text
    wrong = Screen.at(admin, "list", since="soon")
    assert "since='soon' is no duration" in wrong.text
    assert wrong.html.select_one("[name=since]")["value"] == "soon"
    assert Screen.at(admin, "entry", id="nothing").response.status_code == 404


def test_a_problem_leads_to_its_jobs_in_pages_and_all_can_be_resumed(admin, jobs, clock, offline):
    jobs.app.add_many(jobs.send_mail(f"full-{n}") for n in range(120))
    jobs.app.add(jobs.sync_orders("berlin"))
    clock.advance()
    overview = Screen.at(admin, "")
    assert "send_mail Fatal: the inbox of … is full dead 120" in overview.text
    first = overview.click("send_mail")
    second = first.click("Next")
    third = second.click("Next")
    expected = [f"send_mail(to='full-{n}')" for n in range(120)]
    assert sorted(first.calls + second.calls + third.calls) == sorted(expected)
    assert "101 to 120 of 120" in third.text
    assert third.click("Previous").calls == second.calls
    assert second.click("Previous").calls == first.calls

    offline.open("inbox")
    done = third.click("Resume the dead").click("Resume 120 entries")
    assert "Resumed 120 entries." in done.text
    clock.advance()
    assert len(offline.notes("mail")) == 120


def test_a_removal_first_says_how_many_it_will_take(admin, jobs, clock):
    for group in ("acme", "other"):
        jobs.app.add(jobs.sync_orders("berlin"), group=group)
        jobs.app.add(jobs.send_mail("full"), group=group)
        jobs.app.add(jobs.send_mail("later"), group=group, delay="1d")
    clock.advance()
    question = Screen.at(admin, "list", group="acme").click("Remove")
    assert "Remove 3 entries?" in question.text
    assert "6 entries" in Screen.at(admin, "list").text
    assert "Removed 3 entries." in question.click("Remove 3 entries").text

    one = Screen.at(admin, "list").click("later").click("Remove")
    assert "Remove 1 entry?" in one.text
    assert len(one.click("Remove 1 entry").calls) == 2


def test_a_removal_by_a_keys_id_takes_the_jobs_behind_its_dead_one(admin, jobs, clock):
    for to in ("full", "ada", "bob"):
        id = jobs.app.add(jobs.send_mail(to), key="k", if_exists="append")
    clock.advance()
    question = Screen.at(admin, "confirm", id=id)
    assert "Removed 3 entries." in question.click("Remove 3 entries").text


def test_an_agent_a_group_and_a_queue_can_be_paused_and_resumed(admin, jobs, clock, offline):
    id = jobs.app.add(jobs.sync_orders("berlin"), group="acme")
    clock.advance("2h")
    entry = Screen.at(admin, "entry", id=id)
    assert 'shop="berlin", cursor=3' in entry.text
    assert "Next run in 1 h 2030-01-01 03:00:00 UTC" in entry.text
    assert "Progress 3 of 10: orders" in entry.text
    assert len(entry.html.select("svg.chart rect.ok")) == 3
    entry.click("Pause").click("Run now")
    clock.advance()
    Screen.at(admin, "list", kind="agent").click("Run now").click("Run 1 entry")
    clock.advance("2h")
    assert len(offline.notes("sync")) == 5
    Screen.at(admin, "list").click("Resume")
    assert jobs.app.get(id).state == "waiting"

    Screen.at(admin, "list", group="acme").click("Pause the group").click("Pause the group")
    assert jobs.app.status().paused_groups == ["acme"]
    overview = Screen.at(admin, "").click("Resume").click("Pause")
    status = jobs.app.status()
    assert (status.paused_groups, [queue.paused for queue in status.queues]) == ([], [True, False])
    assert "default paused" in overview.text


def test_a_job_shows_its_step_what_it_waits_for_and_the_jobs_behind_it(admin, jobs, clock):
    jobs.app.add_many(map(jobs.checkout, range(3)), key="ada", if_exists="append")
    clock.advance()
    listed = Screen.at(admin, "list")
    assert listed.calls == ["ship(number=0)"]
    assert "waits for paid or cancelled · 2 behind it" in listed.text
    entry = listed.click("ship")
    assert "paid or cancelled Goes on without it in 3 d" in entry.text
    assert entry.calls == ["checkout(number=0)"]
    assert "Removed 3 entries." in entry.click("Remove").click("Remove 3 entries").text


def test_users_text_stays_text_in_the_page_and_in_its_links(admin, jobs, clock):
    text = "\"'><i id=x>&state=waiting#{{7*7}}"
    jobs.app.add(jobs.send_mail(f"full\u202e{text}", text), group=text, key=text)
    clock.advance()
    overview = Screen.at(admin, "")
    entry = overview.click("send_mail")
    listed = entry.click(text)
    assert dict(listed.response.url.params) == {"group": text}
    assert len(listed.calls) == 1
    question = listed.click("Remove")
    confined = Screen.at(visitor(jobs.app, Access(group=text)), "list")
    refused = [Screen.at(admin, "entry", id=text), Screen.at(admin, "list", after=text, error=text)]
    for screen in (overview, entry, listed, question, confined, *refused):
        assert not screen.html.select("i, #x")
        assert "<i id=x>" in screen.text
        assert "\u202e" not in screen.text
        assert all(
            one["href"].startswith(("./", "#", "data:")) for one in screen.html.select("[href]")
        )
    assert "Removed 1 entry." in question.click("Remove 1 entry").text


def test_a_group_with_a_long_name_sees_its_pause_and_can_undo_it(jobs, clock):
    group = "g" * 70
    id = jobs.app.add(jobs.sync_orders(group), group=group)
    jobs.app.pause(group=group)
    Screen.at(visitor(jobs.app, Access(group=group)), "").click("Resume")
    assert (jobs.app.get(id).state, jobs.app.status().paused_groups) == ("waiting", [])
