"""Reading a Webasyst `cron.php`."""

from tests.importers.samples import CRON_PHP


def test_a_cron_php_in_both_its_forms(read):
    preview = read(CRON_PHP, root="/my site/", group="shop")
    assert {entry.name: (entry.cron, entry.table["command"]) for entry in preview.entries} == {
        "sync": ("*/5 * * * *", ["php", "/my site/cli.php", "--cron", "shop", "sync"]),
        "both": ("0 0 13 * 5", ["php", "/my site/cli.php", "--cron", "shop", "both"]),
        "old": ("1 2 * * *", "php '/my site'/cli.php shop old"),
        "older": ("@daily", "php '/my site'/cli.php shop older"),
    }
    assert [one.where for one in preview.skipped] == [
        "line 5 (off)",
        "line 9 (bare)",
        "line 10 (computed)",
    ]
    days, old_form, _ = preview.notes
    assert days.startswith("both:") and "cannot see a failure of shop/old, shop/older" in old_form


def test_values_are_joined_to_a_command_as_php_spells_them(read):
    text = "<? return ['a' => '0 * * * * run ' . true . null . false . 2.0];"
    (entry,) = read(text, root="/site", group="shop").entries
    assert entry.table["command"] == "run 12"
