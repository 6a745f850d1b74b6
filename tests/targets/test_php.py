"""Reading and writing PHP calls."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextcall import Call, InvalidError
from nextcall.targets.php import is_terminated, literal, parse_call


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
        "f(" + "[(," * 85_000,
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


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.text("a'\\\"$\n\0Ж"),
        lambda inner: st.lists(inner) | st.dictionaries(st.text("a'\\"), inner, min_size=1),
        max_leaves=8,
    )
)
def test_a_value_that_we_write_as_php_is_read_back(value):
    assert parse_call(f"f({literal(value)});").args == [value]


@pytest.mark.parametrize(
    ("text", "ends"),
    [("f();", True), ("f() ; // why", True), ("f()", False), ("f(';') // ;", False)],
)
def test_whether_a_call_has_its_final_semicolon(text, ends):
    assert is_terminated(text) == ends
