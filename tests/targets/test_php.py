"""Reading PHP calls, and running PHP agents on a stand-in for a Bitrix site."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextcall import App, Call, InvalidError
from nextcall.targets.php import parse_call
from tests.support import until

needs_php = pytest.mark.skipif(not shutil.which("php"), reason="no php on PATH")

PROLOG = """<?
foreach (['NO_AGENT_CHECK', 'NOT_CHECK_PERMISSIONS', 'DisableEventsCheck'] as $name) {
    defined($name) or die("$name is not defined");
}
$USER = 'a visitor';
$fromInit = 'global';
class CMain { static function FinalActions() { touch($_SERVER['DOCUMENT_ROOT'] . '/final'); } }
class CModule {
    static function IncludeModule($id) {
        $file = $_SERVER['DOCUMENT_ROOT'] . "/$id.php";
        return is_file($file) && require_once $file;
    }
}
function act($how, $value = null) {
    echo 'some output';
    switch ($how) {
        case 'throws': throw new LogicException('no stock');
        case 'dies': die('dying words');
        case 'fatal': ini_set('memory_limit', '8M'); return str_repeat('x', 1 << 26);
        case 'sleeps': sleep(600);
        case 'waits': $GLOBALS['pPERIOD'] *= 2; return 'act("waits");';
        case 'scope':
            return 'act(' . var_export([$GLOBALS['USER'], $GLOBALS['fromInit']], true) . ');';
        case 'echoes': return 'act("echoes", ' . var_export($value, true) . ');';
        case 'measures': return "act('$value', " . strlen($value) . ');';
    }
    return $value;
}
"""
MODULE = """<?
class CMyModule {
    static function Agent007($count) {
        file_put_contents($_SERVER['DOCUMENT_ROOT'] . '/greetings', $count, FILE_APPEND);
        return $count < 7 ? 'CMyModule::Agent007(' . ($count + 1) . ');' : '';
    }
}
"""


@pytest.fixture
def root(tmp_path):
    include = tmp_path / "site/bitrix/modules/main/include"
    include.mkdir(parents=True)
    (include / "prolog_before.php").write_text(PROLOG)
    (tmp_path / "site/my_module.php").write_text(MODULE)
    (tmp_path / "php.toml").write_text('[bitrix]\nroot = "site"\nagents = ["act", "CMyModule::*"]')
    return tmp_path / "site"


def after_one_run(root, *args, **options):
    app = App("shop")
    app.load(root.parent / "php.toml")
    with app.testing(raise_errors=False) as t:
        id = app.add(Call("act", *args), **{"every": "1m"} | options)
        t.advance()
        return app.get(id)


@pytest.mark.parametrize(
    ("text", "name", "args"),
    [
        (r"\Shop\Sync::run();", r"Shop\Sync::run", []),
        ("f('\0*\0id')", "f", ["\0*\0id"]),
        ("A :: b ( 1, ) # why", "A::b", [1]),
        ("f(-0x1F, 017, 1_0, .5, 1e3, 9223372036854775808)", "f", [-31, 15, 10, 0.5, 1e3, 2.0**63]),
        (r"f(TRUE, \null, fAlse);", "f", [True, None, False]),
        (r"""f('a\'\n\\', "\x41\101\n\$a\q\u{416}")""", "f", ["a'\\n\\", "AA\n$a\\qЖ"]),
        ("f(array(0 => 'a', '1' => [], ), [3 => 1, 2])", "f", [["a", []], {"3": 1, "4": 2}]),
    ],
)
def test_a_literal_call_is_read_as_php_reads_it(text, name, args):
    call = parse_call(text)
    assert (call.name, call.args) == (name, args)


@pytest.mark.parametrize(
    "text",
    [
        *("", "1", "f", "f(1", "f(); g();", "f()->g();", "$f();", "A::$b();", "static::b();"),
        *(
            "f($a);",
            'f("$a");',
            "f(1 + 1);",
            "f(g());",
            "f(A);",
            "f(a: 1);",
            "f(...[1]);",
            "f(...);",
        ),
        *("eval('1');", "f(`ls`);", "f(09);", "f(1e999);", r'f("\xff");', "f(); ?> <?php g();"),
        "f(" + "[" * 33 + "]" * 33 + ");",
        "f(" + "[" * 50_000 + "]" * 50_000 + ");",
    ],
    ids=lambda text: text[:20],
)
def test_anything_else_is_refused(text):
    with pytest.raises(InvalidError):
        parse_call(text)


@settings(max_examples=1500)
@given(st.lists(st.sampled_from([*"()[],;'\"\\-$&.1af#\n\0é", "=>", "::", "?>", "/*", "array"])))
def test_the_call_reader_never_crashes(tokens):
    try:
        call = parse_call(f"f({''.join(tokens)});")
    except InvalidError:
        return
    assert Call(call.name, *call.args).name == "f"


@needs_php
@pytest.mark.parametrize(
    ("args", "state", "said"),
    [
        (["throws"], "retrying", "LogicException: no stock"),
        (["dies"], "retrying", "dying words"),
        (["fatal"], "retrying", "memory size"),
        (["returns", True], "paused", "'1' is not one call"),
        (["returns", "act(time());"], "paused", "not a literal"),
        (["returns", "system('id');"], "paused", "system"),
        *((["returns", nothing], "finished", "") for nothing in ("", None, False)),
    ],
)
def test_how_a_php_agent_can_end(root, args, state, said):
    entry = after_one_run(root, *args)
    assert (entry.state, entry.call) == (state, Call("act", *args))
    assert said in (entry.last_error or "")


@needs_php
def test_a_php_agent_runs_as_it_would_in_bitrix(root):
    value = {"z": [1.0, None, "it's ') \\ Привет"], "7": True}
    assert after_one_run(root, "echoes", value).call.args == ["echoes", value]
    assert after_one_run(root, "scope").call.args == [[None, "global"]]
    assert (root / "final").exists()
    for every, wait in (("1m", 120), (0, 1)):
        entry = after_one_run(root, "waits", every=every)
        assert (entry.next_run - entry.last_run).total_seconds() == wait
    assert "module absent is not installed" in after_one_run(root, "x", group="absent").last_error


@needs_php
def test_a_site_in_windows_1251_gets_and_returns_text_in_it(root):
    with (root / "bitrix/modules/main/include/prolog_before.php").open("a") as prolog:
        prolog.write("define('SITE_CHARSET', 'windows-1251');")
    assert after_one_run(root, "measures", "Привет").call.args == ["Привет", 6]


@needs_php
def test_an_exported_agent_counts_to_seven_in_php_and_unregisters(service, root):
    service.write()
    service.spec = None
    (service.folder / "nextcall.toml").write_text(f'# Ours.\nname = "{service.name}"\n')
    (service.folder / "agents.tsv").write_text(
        "ID\tMODULE_ID\tNAME\tACTIVE\tNEXT_EXEC\tAGENT_INTERVAL\tIS_PERIOD\n"
        "7\tmy_module\tCMyModule::Agent007(1);\tY\t2020-01-01 00:00:00\t0\tY\n"
    )
    words = ("import", "agents.tsv", "--tz", "Europe/Moscow", "--apply")
    assert "--root" in service.refused(*words)
    said = service.cli(*words, "--root", root).stdout
    assert said.endswith("UPDATE b_agent SET ACTIVE='N' WHERE ID IN (7);\n")
    written = (service.folder / "nextcall.toml").read_text()
    assert written.startswith("# Ours.")
    (id,) = [entry["id"] for entry in service.json("list")]
    service.worker()
    assert service.entry(id, state="finished").runs == 7
    assert (root / "greetings").read_text() == "1234567"
    assert "Stored 0 entries" in service.cli(*words).stdout
    assert (service.folder / "nextcall.toml").read_text() == written
    assert "allow it" in service.refused("add", "COther::run(1)", "--every", "24h")


@needs_php
def test_a_python_agent_takes_over_with_the_arguments_and_the_clock(service, root):
    service.write("app.load(HERE / 'php.toml')")
    words = ("add", r"\CMyModule::Agent007(1)", "--group", "my_module", "--every", "24h")
    id = service.cli(*words).stdout.strip()
    slow = service.cli("add", 'act("sleeps");', "--every", "1h", "--timeout", "1s").stdout.strip()
    php = service.worker()
    before = service.entry(id, runs=1)
    until(lambda: service.app.get(slow).last_error == "timed out after 1s")
    service.stop(php)
    s = service.write("""
        @app.agent(every="1h", name="cmymodule::agent007")
        def greet(count: int) -> Call:
            note(count)
            return greet(count + 1)

        app.load(HERE / "php.toml")
    """)
    service.worker()
    assert s.app.get(id).next_run == before.next_run
    s.app.run_now(id)
    assert (service.entry(id, runs=2).schedule, service.notes()) == ("24h", [2])
