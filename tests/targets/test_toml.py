"""Declarations in a TOML file, with HTTP requests and commands as jobs."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nextcall import App, Call, InvalidError
from tests.support import is_alive, until

NEVER = 'expression = "0 0 1 1 *"'


@pytest.fixture
def site():
    """Answers each request with the next of its `answers`, and then with 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.requests.append((self.command, self.path, self.headers, body))
            status, headers, text = server.answers.pop(0) if server.answers else (200, {}, "")
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(text.encode())

        do_POST = do_GET  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.answers = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def load(tmp_path, text, app=None):
    (tmp_path / "jobs.toml").write_text(text)
    app = app or App("ops")
    app.load(tmp_path / "jobs.toml")
    return app


def runs_of(tmp_path, table, wait=0):
    app = load(tmp_path, f"[cron.job]\n{NEVER}\n{table}")
    with app.testing(raise_errors=False) as t:
        app.run_now(Call("job"))
        t.advance(wait)
        return t.runs


def test_a_file_alone_drives_an_endpoint_and_a_command_and_no_secret_travels(service, site):
    service.spec, service.env = "jobs.toml", {"TOKEN": 's3cr3t"value'}
    service.write()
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


@pytest.mark.parametrize(
    ("status", "headers", "outcome"),
    [
        (204, {}, "ok"),
        (429, {"Retry-After": "120"}, "retry"),
        (503, {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}, "retry"),
        (429, {}, "failed"),
        (503, {"Retry-After": "soon"}, "failed"),
        *((status, {}, "failed") for status in (408, 409, 425)),
        (409, {"Retry-After": "120"}, "retry"),
        (404, {}, "fatal"),
        (500, {}, "failed"),
        (302, {"Location": "/elsewhere"}, "failed"),
    ],
)
def test_what_an_http_status_means(tmp_path, site, status, headers, outcome):
    site.answers = [(status, headers, "")]
    runs = runs_of(tmp_path, f'url = "{site.url}/"', wait=119 if outcome == "retry" else 0)
    assert ([run.outcome for run in runs], len(site.requests)) == ([outcome], 1)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", None),
        ("CRON long action start\n\nCRON long action end\n", None),
        ("CRON long action start\nnothing to do", None),
        ("ERROR 7: one row was bad\n\nCRON long action end\nERROR 8: in a destructor\n", None),
        ("rows:\nERROR 7: one was bad\nbye\n", None),
        ("ERROR: one was bad\n", None),
        ("CRON long action start\n\nERROR 0: out of stock\n", "ERROR 0: out of stock"),
        ("working...\nERROR 0: out of stock\n", "ERROR 0: out of stock"),
        ("\nERROR 1064: bad query\nSELECT 1\n", "ERROR 1064: bad query"),
    ],
)
def test_a_webasyst_job_fails_by_its_error_line_although_it_answers_200_or_exits_0(
    tmp_path, site, text, error
):
    site.answers = [(200, {}, text)]
    (tmp_path / "cli.php").write_text("cat")
    command = f'command = ["sh", "cli.php", "--cron", "shop", "sync"]\ninput = {json.dumps(text)}'
    for table in (f'url = "{site.url}/api.php/cron/shop/sync"', command):
        (run,) = runs_of(tmp_path, table)
        assert run.error.endswith(error) if error else run.outcome == "ok"


def test_a_204_from_webasyst_is_a_job_that_did_not_run(tmp_path, site):
    site.answers = [(500, {}, ""), (204, {}, "")]
    runs = runs_of(tmp_path, f'url = "{site.url}/api.php/cron/shop/sync"', wait="1h")
    assert [run.outcome for run in runs] == ["failed", "fatal"]
    assert "did not run" in runs[1].error


def test_the_first_line_of_a_php_fatal_error_is_kept(tmp_path, site):
    text = "PHP Fatal error:  Uncaught Error: the cause\n" + "#1 /www/a.php(1): f()\n" * 100
    site.answers = [(200, {}, f"CRON long action start\n{text}")]
    command = f'command = "cat; exit 255"\ninput = {json.dumps(text)}'
    for table in (f'url = "{site.url}/api.php/cron/shop/sync"', command):
        (run,) = runs_of(tmp_path, table)
        assert run.error.endswith("Uncaught Error: the cause")


@pytest.mark.parametrize(
    ("setting", "status", "outcome"),
    [
        ("", 1, "failed"),
        ("ok_exit_codes = [1]", 1, "ok"),
        ("ok_exit_codes = [1]", 0, "ok"),
        ("ok_exit_codes = [1]", 2, "failed"),
        ('ok_exit_codes = "any"', 127, "ok"),
    ],
)
def test_a_table_says_which_exit_codes_are_fine(tmp_path, setting, status, outcome):
    (run,) = runs_of(tmp_path, f'command = "exit {status}"\n{setting}')
    assert run.outcome == outcome


def test_a_secret_in_a_list_of_arguments_stays_one_word(tmp_path, monkeypatch):
    monkeypatch.setenv("ODD", "a b; touch injected")
    (run,) = runs_of(tmp_path, 'command = ["touch", "${ODD}"]')
    assert (run.outcome, (tmp_path / "a b; touch injected").exists()) == ("ok", True)
    (run,) = runs_of(tmp_path, 'command = ["touch", "${NOT_SET_ANYWHERE}"]')
    assert "NOT_SET_ANYWHERE is not set" in run.error


def test_call_needs_no_server_and_a_timeout_ends_the_whole_process_group(alone):
    alone.spec = "jobs.toml"
    (alone.folder / "jobs.toml").write_text(f"""
        cron.good = {{ {NEVER}, command = ["true"] }}
        cron.bad = {{ {NEVER}, command = "echo the cause; exit 9" }}
        [cron.slow]
        {NEVER}
        command = "(trap '' TERM; exec sleep 600) & echo $! > pid; wait"
        timeout = "1s"
    """)
    alone.cli("call", "good")
    assert "exit status 9: the cause" in alone.cli("call", "bad", status=1).stderr
    assert "timed out" in alone.cli("call", "slow", status=1).stderr
    until(lambda: not is_alive((alone.folder / "pid").read_text().strip()))


def test_a_command_does_not_outlive_a_killed_worker(alone):
    (alone.folder / "jobs.toml").write_text(
        f'cron.slow = {{ {NEVER}, command = "sleep 0.2; echo $$ > pid; exec sleep 600" }}'
    )
    process = alone.spawn("-m", "nextcall", "call", "slow", "--app", "jobs.toml")
    pid = until(lambda: (path := alone.folder / "pid").exists() and path.read_text().strip())
    process.kill()
    until(lambda: not is_alive(pid))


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
        edited.store = app.store
        assert [change.action for change in edited.sync()] == ["change"]
        for entry in app.list():
            app.run_now(entry.id)
        app.add(Call("report", "now"))
        t.advance()
    assert sorted(run.result for run in t.runs) == [["all", 7], ["now", 1], ["us", 1]]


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
