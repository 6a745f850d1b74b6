"""A call that is built by name."""

import gc

import pytest

from nextcall import Call, InvalidError


def test_a_refused_wait_brings_no_warning_of_an_unused_call(recwarn):
    with pytest.raises(InvalidError, match="has no unit"):
        Call("remind").after("15")
    gc.collect()
    assert not [one for one in recwarn if "remind" in str(one.message)]
