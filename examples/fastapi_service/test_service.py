"""These need no server: run `pytest` in this folder."""

from fastapi.testclient import TestClient
from service import app, count_visit, send_tips, send_welcome, site


def test_a_new_user_gets_a_welcome_and_three_tips():
    with app.testing() as t, TestClient(site) as client:
        client.put("/users/ada")
        assert t.added == [send_welcome("ada"), send_tips("ada"), count_visit("ada")]
        t.advance("7d")
        assert [run.name for run in t.runs].count("send_tips") == 3


def test_a_user_who_leaves_gets_no_more_tips():
    with app.testing() as t, TestClient(site) as client:
        client.put("/users/ada")
        t.advance("1d")
        assert client.delete("/users/ada").json() == {"removed": 1}
        t.advance("7d")
        assert [run.name for run in t.runs].count("send_tips") == 1
