"""Reloading a module replaces its declarations. Two functions still cannot share a name."""

import importlib
import runpy
import sys
from types import SimpleNamespace

import pytest

from nextcall import App, InvalidError

SEND = "@app.job\ndef send(): return {}\n"


@pytest.fixture
def app(monkeypatch):
    app = App("shop")
    monkeypatch.setitem(sys.modules, "shop_app", SimpleNamespace(app=app))
    return app


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes a module, and imports or reloads it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(text, name="shop_jobs"):
        (tmp_path / f"{name}.py").write_text(f"from shop_app import app\n{text}")
        importlib.invalidate_caches()
        known = sys.modules.get(name)
        return importlib.reload(known) if known else importlib.import_module(name)

    yield load
    for name in ("shop_jobs", "shop_more"):
        sys.modules.pop(name, None)


def test_a_reloaded_function_replaces_the_old_one_wherever_it_has_moved(app, load):
    old = load(SEND.format(1)).send
    load("\n\n\n" + SEND.format(2))
    with app.testing() as t:
        app.add(old())
        t.advance()
    assert [run.result for run in t.runs] == [2]


def test_a_module_that_is_imported_anew_replaces_its_functions(app, load):
    load(SEND.format(1))
    del sys.modules["shop_jobs"]
    load(SEND.format(2))
    assert [one.fn() for one in app.declared()] == [2]


def test_a_replaced_function_takes_its_aliases_and_its_schedule_with_it(app, load):
    load("@app.cron('@daily', aliases=['post'])\ndef send(): ...")
    load(SEND.format(2))
    assert (list(app.registry.functions), app.registry.schedules) == (["send"], {})


def test_hooks_that_share_a_name_are_all_kept_and_never_doubled(app, load):
    for _ in range(2):
        module = load("app.on_stop(lambda entry: 1)\napp.on_stop(lambda entry: 2)")
    runpy.run_path(module.__file__, run_name="__main__")
    load("app.on_stop(lambda entry: 3)", "shop_more")
    assert [hook(None) for hook in app.registry.on_stop] == [1, 2, 3]


def test_a_reload_keeps_the_schedules_of_a_toml_file(app, load, tmp_path):
    path = tmp_path / "jobs.toml"
    path.write_text(
        '[cron.send]\nexpression = "@daily"\n[cron.twin]\nexpression = "@daily"\naction = "send"'
    )
    for _ in range(2):
        load(SEND.format(1) + f"app.load({str(path)!r})")
    assert set(app.registry.schedules) == set(app.registry.functions) == {"send", "twin"}


def test_a_reload_replaces_a_queues_limits_and_the_modules_hooks(app, load):
    for limit in (1, 2):
        hook = f"app.registry.add_hook(app.registry.on_stop, lambda entry: {limit})"
        load(f"app.queue('mail', limit={limit})\n{hook}")
    assert app.registry.queues["mail"].limit == 2
    assert [hook(None) for hook in app.registry.on_stop] == [2]
    with pytest.raises(InvalidError, match="other limits"):
        load("app.queue('mail', limit=3)", "shop_more")


def test_a_script_may_be_imported_under_its_own_name(app, load):
    module = load("import functools\napp.job(name='send')(functools.partial(max, 1))")
    runpy.run_path(module.__file__, run_name="__main__")
    assert [one.name for one in app.declared()] == ["send"]


def test_a_notebook_may_run_a_cell_again(app):
    names = {"__name__": "notebook", "app": app}
    for cell in (SEND.format(1), "@app.job\ndef other(): return 0", SEND.format(2)):
        exec(cell, names)
    assert {one.name: one.fn() for one in app.declared()} == {"send": 2, "other": 0}


def test_two_functions_cannot_share_a_name(app, load):
    load(SEND.format(1))
    with pytest.raises(InvalidError, match="declared twice, first in shop_jobs"):
        load(SEND.format(2), "shop_more")
    with pytest.raises(InvalidError, match="declared twice"):
        load(SEND.format(1) + SEND.format(2))
