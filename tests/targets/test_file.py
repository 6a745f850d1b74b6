"""Declarations in a TOML file."""

import json

import pytest

from nextcall import App, Call, InvalidError, current
from nextcall.running.inline import run_inline
from tests.targets.tables import MIDYEAR, NEVER, load
from tests.waiting import until


def test_a_file_alone_drives_an_endpoint_and_a_command_and_no_secret_travels(service, site):
    service.spec, service.env = "jobs.toml", {"TOKEN": 's3cr3t"value'}
    service.use("no_jobs.py")
    (service.folder / "jobs.toml").write_text(f"""
        name = "{service.name}"

        [cron.ping]
        {NEVER}
        url = "{site.url}/hidden-path"
        headers = {{ Authorization = "Bearer ${{TOKEN}}" }}
        body = {{ token = "${{TOKEN}}", literal = "$${{TOKEN}}" }}
        backoff = "0.1s"

        [cron.backup]
        {NEVER}
        command = "cat > hidden-file; echo $NAME $TOKEN >&2; exit 3"
        environment = {{ NAME = "db" }}
        input = "fed"
        attempts = 1
    """)
    site.answers = [(500, {}, "")]
    worker = service.worker()
    until(lambda: len(service.json("list")) == 2)
    for alias in ("ping", "backup"):
        service.cli("run-now", alias)
    service.entry(Call("ping"), runs=1, last_error=None)
    assert service.entry(Call("backup"), runs=1).last_error.endswith("exit status 3: db ***")
    assert (service.folder / "hidden-file").read_text() == "fed"
    (_, _, first, _), (method, path, headers, body) = site.requests
    assert (method, path, headers["Authorization"]) == (
        "POST",
        "/hidden-path",
        'Bearer s3cr3t"value',
    )
    assert json.loads(body) == {"token": 's3cr3t"value', "literal": "${TOKEN}"}
    assert headers["Idempotency-Key"] == first["Idempotency-Key"]

    async def stored(client):
        workflows = client.list_workflows(f"WorkflowId STARTS_WITH '{service.name}'")
        return [str(history.events) async for history in workflows.map_histories()]

    histories = until(lambda: len(found := service.ask(stored)) == 2 and found)
    seen = "".join(histories) + service.cli("export").stdout + worker.log()
    assert [word for word in ("s3cr3t", "hidden-") if word in seen] == []


def test_an_action_is_a_job_by_name_and_editing_its_params_keeps_one_schedule(tmp_path):
    def make(region):
        app = App("ops")
        app.job(name="report")(lambda region, days=1: [region, days])
        return load(
            tmp_path,
            f"""
            cron.weekly = {{ {NEVER}, action = "report", params = {{ region = "{region}" }} }}
            cron.report = {{ {NEVER}, params = {{ region = "all", days = 7 }} }}
            """,
            app,
        )

    app = make("eu")
    with app.testing() as t:
        edited = make("us")
        edited.aio.get_store = app.aio.get_store
        assert [change.action for change in edited.sync()] == ["change"]
        for entry in app.list():
            app.run_now(entry.id)
        app.add(Call("report", "now"))
        t.advance()
    assert sorted(run.result for run in t.runs) == [["all", 7], ["now", 1], ["us", 1]]


def test_a_table_with_its_jobs_name_takes_only_the_aliases_of_that_job(tmp_path):
    app = App("ops")
    app.job(name="report", aliases=["weekly"])(lambda: None)
    with pytest.raises(InvalidError, match=r"declare that job with aliases=\['nightly'\]"):
        load(tmp_path, f'cron.report = {{ {NEVER}, aliases = ["nightly"] }}', app)
    load(tmp_path, f'cron.report = {{ {NEVER}, aliases = ["weekly"] }}', app)


def die_and_resume(app, t, cron):
    """Return the attempts of a cron job's run that dies, is resumed, and dies again."""
    app.run_now(cron)
    t.advance("1h")
    assert app.resume(state="dead") == 1
    t.advance("1h")
    return [run.attempt for run in t.runs]


@pytest.mark.parametrize("name", ["backup", "nightly"])
def test_a_dead_run_that_is_resumed_keeps_the_options_of_its_table(tmp_path, name):
    app = App("ops")
    app.job(name="backup", attempts=5)(lambda: 1 / 0)
    load(tmp_path, f'cron.{name} = {{ {NEVER}, action = "backup", attempts = 2 }}', app)
    with app.testing(now=MIDYEAR, raise_errors=False) as t:
        assert die_and_resume(app, t, Call(name)) == [1, 2, 1, 2]


def test_a_resumed_run_of_an_added_schedule_takes_no_options_from_a_table(tmp_path):
    app = App("ops")
    backup = app.job(name="backup", attempts=2)(lambda: 1 / 0)
    load(tmp_path, f"cron.backup = {{ {NEVER}, attempts = 1 }}", app)
    with app.testing(now=MIDYEAR, raise_errors=False) as t:
        added = app.add(backup(), cron="0 0 1 1 *", group="acme")
        assert die_and_resume(app, t, added) == [1, 2, 1, 2]


def test_a_job_that_expires_can_be_an_action(tmp_path):
    app = App("ops")
    app.job(name="ping", expires="1h")(lambda: None)
    with load(tmp_path, f'cron.often = {{ {NEVER}, action = "ping" }}', app).testing():
        assert [entry.name for entry in app.list()] == ["often"]


def test_the_last_cron_job_of_a_file_can_be_removed_once_its_table_is_gone(tmp_path):
    app = load(tmp_path, f'cron.backup = {{ {NEVER}, command = "true" }}')
    with app.testing():
        emptied = load(tmp_path, "")
        emptied.aio.get_store = app.aio.get_store
        (entry,) = emptied.list()
        assert emptied.remove(entry.id) == 1


def test_call_gives_a_job_the_group_of_its_table(tmp_path):
    app = App("ops")
    app.job(name="whose")(lambda: current().group)
    load(tmp_path, f'cron.acme = {{ {NEVER}, action = "whose", group = "acme" }}', app)
    assert run_inline(app.registry, None, Call("acme"), None).result == "acme"


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ('expression = "61 * * * *"\ncommand = "x"', "expression: .*minute"),
        ('expression = "0 0 30 2 *"\ncommand = "x"', "expression: .*never fires"),
        ('command = "x"', "needs an expression"),
        (f'{NEVER}\ncommand = "x"\ntz = "Berlin"', "tz='Berlin'"),
        (f'{NEVER}\ncomand = "x"', "'comand'; did you mean 'command'"),
        (f'{NEVER}\ncommand = "x"\nurl = "http://127.0.0.1"', "exactly one"),
        (f'{NEVER}\ncommand = "x"\nmethod = "GET"', "method goes with url"),
        (f'{NEVER}\ncommand = "x"\ntimeout = "15"', "no unit"),
        (f'{NEVER}\ncommand = "x"\nok_exit_codes = [256]', "ok_exit_codes: "),
        (f'{NEVER}\ncommand = "x"\nok_exit_codes = ["9-3"]', "ok_exit_codes: "),
        (f"{NEVER}\ncommand = 7", "command: "),
        (f'{NEVER}\nurl = "ftp://127.0.0.1"', "url: "),
        (f'{NEVER}\naction = "reprot"', "action: .*did you mean 'report'"),
        (f'{NEVER}\naction = "report"\nparams = {{ days = "x" }}', "params: .*days"),
        (f'{NEVER}\naction = "report"', "params: .*days"),
    ],
)
def test_a_mistake_names_the_file_the_alias_and_the_field_and_applies_nothing(
    tmp_path, table, said
):
    app = App("ops")

    @app.job
    def report(days: int): ...

    with pytest.raises(InvalidError, match=rf"jobs\.toml: \[cron\.second\]: .*{said}"):
        load(tmp_path, f'[cron.first]\n{NEVER}\ncommand = "x"\n[cron.second]\n{table}', app)
    assert [declared.name for declared in app.declared()] == ["report"]


@pytest.mark.parametrize("line", ['tz\xa0= "UTC"', 'tz =\xa0"UTC"', '\xa0tz = "UTC"', "tz = 1\xa0"])
def test_an_error_names_a_no_break_space(tmp_path, line):
    with pytest.raises(InvalidError, match=r"line 2, column \d has a no-break space"):
        load(tmp_path, f'name = "ops"\n{line}\n')
