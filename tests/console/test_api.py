"""The JSON API, on the test clock."""

from decimal import Decimal

import pytest
from pydantic import BaseModel
from pydantic_core import from_json

from nextcall.console.shapes import MOST_CALLS


def post(client, verb, status=200, headers=None, **body):
    answer = client.post(f"api/{verb}", json=body, headers=headers)
    assert answer.status_code == status, answer.text
    return answer.json()


def test_arguments_arrive_as_their_annotated_types(admin, clock, offline):
    arguments = {"lines": [{"sku": "A", "count": 2}, {"sku": "B"}], "due": "2030-05-01T09:00+02:00"}
    options = {"group": "acme", "at": "2030-01-01T01:00Z", "attempts": 2, "backoff": "1m"}
    id = post(admin, "add/order", arguments=arguments, options=options)["id"]
    entry = admin.get("api/get", params={"id": id}).json()
    assert (entry["group"], entry["next_run"]) == ("acme", "2030-01-01T01:00:00Z")
    clock.advance("1h")
    assert offline.notes("order") == [[[2, 1], "2030-05-01T09:00:00+02:00", "slow"]]


def test_a_number_arrives_with_its_value_or_is_refused(admin, jobs, clock, offline):
    @jobs.app.job
    def charge(amount: Decimal) -> None:
        jobs.note("charged", str(amount))

    def send(verb, body):
        return admin.post(f"api/{verb}", content=body).status_code

    id = post(admin, "add/checkout", arguments=[1], options={"key": "a"})["id"]
    for number in ("12345678901234567.89", "0.1000000000000000001", "1e-400", "1e" + "9" * 30):
        assert send("add/charge", f'{{"arguments": [{number}]}}') == 400
        assert send("send", f'{{"id": "{id}", "name": "paid", "data": [{number}]}}') == 400
    for number in ("19.99", "0.30000000000000004", '"12345678901234567.89"', "9" * 30):
        assert send("add/charge", f'{{"arguments": [{number}]}}') == 200
        clock.advance()
        assert offline.notes("charged")[-1] == number.strip('"')
    for padded, meant in (("19.989999999999998", "19.99"), ("9.949999999999999", "9.95")):
        assert send("add/charge", f'{{"arguments": [{padded}]}}') == 200
        clock.advance()
        assert offline.notes("charged")[-1] == meant


def test_a_body_may_be_written_as_php_and_powershell_write_it(admin, clock):
    post(admin, "add/total", arguments=[], options=[])
    admin.post("api/add/total", content='{"arguments": [1, 2]}'.encode("utf-8-sig"))
    admin.post("api/add/total")
    assert [call.args for call in clock.added] == [[], [1, 2], []]


@pytest.mark.parametrize(
    ("verb", "body", "words"),
    [
        ("add/send_mail", '{"arguments": {"to": 5}}', "send_mail(to=)"),
        ("add/send_mail", '{"arguments": {"too": "a"}}', "did you mean 'to'"),
        ("add/send_mail", "{}", "missing a required argument: 'to'"),
        ("add/send_mail", '{"to": "a"}', "to: Extra inputs"),
        ("add/send_mail", '{"arguments": "a"}', "arguments: this must be an object"),
        ("add/order", '{"arguments": [[{}], "2030-01-01T00:00Z"]}', "order(lines=): 0: sku"),
        ("add/order", '{"arguments": [[], "2030-01-01T00:00"]}', "naive datetime"),
        ("add/total", '{"options": {"delay": "15"}}', 'delay="15" has no unit'),
        ("add/total", '{"options": {"session": 1}}', "options: session"),
        ("add/total", '{"options": {"queue": "male"}}', "did you mean 'mail'"),
        ("add/total", '{"options": {"key": false}}', "key must be a str, not bool"),
        ("add/total", '{"options": {"delay": true}}', "delay=True is no duration"),
        ("add/total", '{"options": {"at": "20300301"}}', "naive datetime"),
        ("add/total", '{"options": {"at": 3600}}', "at=3600 must be a datetime"),
        ("add/total", '{"options": {"key_by": 5}}', "must be a name or a list of names"),
        ("remove", '{"call": {"name": "total"}, "key": true}', "key must be a str, not bool"),
        ("remove", '{"since": "15"}', 'since="15" has no unit'),
        ("add/total", '{"arguments": [NaN]}', "not JSON"),
        ("add/total", "[" * 100_000, "not JSON"),
        ("add/total", '"total"', "must be a JSON object"),
        ("add_many/total", '{"arguments": [[1], [2], ["x"]]}', "arguments.2: total(numbers=)"),
        ("add_many/total", f'{{"arguments": {[[]] * (MOST_CALLS + 1)}}}', "at most 10000"),
        ("list", '{"limit": 5000}', "limit"),
        ("get", "{}", "give the entry's id"),
        ("remove", "{}", "filters that are not empty"),
        ("remove", '{"state": "waiting", "group": null}', "filters that are not empty"),
        ("remove", '{"id": null, "group": "acme"}', "not as null"),
        ("remove", '{"key": 7, "group": "acme"}', "go with one entry"),
        ("remove?dry_run=true", '{"group": "acme"}', "nothing in its URL"),
        ("pause", '{"group": "acme", "dry_run": true}', "dry_run"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_input_is_named_and_changes_nothing(admin, jobs, verb, body, words):
    before = jobs.app.get(jobs.app.add(jobs.total(), group="acme"))
    answer = admin.post(f"api/{verb}", content=body)
    assert answer.status_code == 400
    assert words in answer.json()["error"]
    assert jobs.app.list(kind="job") == [before]


def test_a_repeat_with_an_idempotency_key_makes_one_job(admin, clock, offline):
    def add(to, key, status=200):
        return post(admin, "add/send_mail", status, {"Idempotency-Key": key}, arguments=[to])

    first = add("ada", "one")
    clock.advance()
    assert add("ada", "one") == first
    assert "another request" in add("grace", "one", 400)["error"]
    assert "is empty" in add("grace", "", 400)["error"]
    for _ in range(2):
        many = {"headers": {"Idempotency-Key": "many"}, "arguments": [["b"], ["c"]]}
        assert post(admin, "add_many/send_mail", **many) == {"count": 2}
        clock.advance()
    assert offline.notes("mail") == ["ada", "b", "c"]


@pytest.mark.parametrize(("verb", "arguments"), [("add", [{}]), ("add_many", [[{}]])])
def test_a_repeat_is_known_though_an_argument_gets_a_new_default(admin, clock, verb, arguments):
    request = {"headers": {"Idempotency-Key": "k"}, "arguments": arguments}
    assert post(admin, f"{verb}/store", **request) == post(admin, f"{verb}/store", **request)
    assert len(clock.added) == 1


def test_a_wrong_path_or_method_gets_json_that_names_the_right_one(admin):
    assert "/api/add/NAME" in post(admin, "add", 404)["error"]
    assert "send a POST" in admin.get("api/add/total").json()["error"]
    assert admin.delete("api/remove").json() == {"error": "remove takes only POST"}
    assert admin.put("api/list").status_code == 405


def test_wait_gives_the_result_or_says_that_the_job_goes_on(admin):
    id = post(admin, "add/total", arguments=[1, 2], options={"key": 7, "delay": 60})["id"]
    assert post(admin, "wait", 202, id=id, timeout=5)["state"] == "waiting"
    assert admin.get("api/wait", params={"id": id, "timeout": 60}).json()["result"] == 3
    (run,) = post(admin, "runs", call={"name": "total"}, key=7)["runs"]
    assert (run["outcome"], run["result"]) == ("ok", 3)


def test_a_message_wakes_its_job_and_may_be_repeated_with_a_key(admin, clock, offline):
    id = post(admin, "add/checkout", arguments=[7], options={"key": 7})["id"]
    clock.advance()
    assert post(admin, "get", id=id)["waits_for"] == ["paid", "cancelled"]
    message = {"call": {"name": "checkout", "arguments": [7]}, "key": 7, "name": "paid"}
    for _ in range(2):
        post(admin, "send", headers={"Idempotency-Key": "k"}, **message, data={"cents": 900})
        clock.advance()
    assert offline.notes("shipped") == [[7, "paid", {"cents": 900}]]
    post(admin, "send", 404, id=id, name="paid")


def test_the_pages_of_a_list_have_each_entry_once(admin):
    post(admin, "add_many/total", arguments=[[n] for n in range(6)])
    page = post(admin, "list", kind="job", limit=3)
    last = admin.get("api/list", params={"kind": "job", "limit": 3, "after": page["next"]}).json()
    entries = page["entries"] + last["entries"]
    assert [entry["call"]["args"] for entry in entries] == [[n] for n in range(6)]
    assert last["next"] is None


def test_the_verbs_change_one_entry_or_all_that_match(admin, clock, offline):
    post(admin, "add_many/sync_orders", arguments=[["a"], ["b"]], options={"group": "acme"})
    post(admin, "add_many/send_mail", arguments=[["full-1"], ["full-2"]])
    clock.advance()
    status = admin.get("api/status").json()
    assert not status["healthy"]
    first, second = (one["id"] for one in sorted(status["problems"], key=lambda one: one["why"]))

    agent = {"call": {"name": "sync_orders", "arguments": ["a"]}, "group": "acme"}
    assert post(admin, "pause", **agent) == {"count": 1}
    assert post(admin, "get", **agent)["state"] == "paused"
    assert post(admin, "run_now", name="sync_orders") == {"count": 2}
    offline.open("inbox")
    assert post(admin, "resume", id=first) == {"count": 1}
    clock.advance()
    assert sorted(offline.notes("sync")) == ["a", "a", "b", "b"]
    assert offline.notes("mail") == ["full-1"]

    assert post(admin, "remove", state="dead", since="1h", dry_run=True) == {"count": 1}
    assert post(admin, "remove", id=second) == {"count": 1}
    post(admin, "remove", 404, id=second)
    post(admin, "pause", queue="mail")
    assert [q["name"] for q in post(admin, "status")["queues"] if q["paused"]] == ["mail"]
    assert admin.get("api/remove", params={"group": "acme"}).status_code == 405
    assert "did you mean 'run_now'" in post(admin, "run-now", 404)["error"]


def references(value):
    if isinstance(value, dict):
        yield from [value["$ref"]] if "$ref" in value else []
        value = list(value.values())
    for part in value if isinstance(value, list) else ():
        yield from references(part)


def test_the_openapi_document_has_the_types_of_each_function(admin):
    document = admin.get("api/openapi.json").json()
    schemas = document["components"]["schemas"]

    def arguments(path):
        body = document["paths"][path]["post"]["requestBody"]["content"]["application/json"]
        return body["schema"]["properties"]["arguments"]

    order = arguments("/api/add/order")
    assert order["required"] == ["lines", "due"]
    assert order["properties"] == {
        "lines": {"type": "array", "items": {"$ref": "#/components/schemas/Line"}},
        "due": {"type": "string", "format": "date-time"},
        "speed": {"type": "string", "enum": ["slow", "fast"]},
    }
    assert schemas["Line"]["required"] == ["sku"]
    assert arguments("/api/add_many/order")["items"] == order
    assert {"type": "array", "items": {"type": "integer"}} in arguments("/api/add/total")["anyOf"]
    assert {name.rpartition("/")[2] for name in references(document)} == schemas.keys()
    assert document["servers"] == [{"url": "/jobs"}]
    entry = post(admin, "get", **post(admin, "add/total"))
    assert entry.keys() == schemas["Entry"]["properties"].keys()


def test_the_openapi_document_is_strict_json_even_with_an_infinite_default(admin, jobs):
    class Range(BaseModel):
        top: float = float("inf")

    @jobs.app.job
    def search(within: Range) -> None: ...

    document = from_json(admin.get("api/openapi.json").content, allow_inf_nan=False)
    assert "top" in document["components"]["schemas"]["Range"]["properties"]


def test_the_openapi_document_offers_only_what_is_accepted(admin, clock, offline):
    document = admin.get("api/openapi.json").json()
    fields = document["components"]["schemas"]["SelectedOrDryRun"]["properties"]
    assert "null" not in str(fields)
    assert fields["id"]["type"] == fields["state"]["type"] == "string"

    body = document["paths"]["/api/add/store"]["post"]["requestBody"]["content"]["application/json"]
    parts = body["schema"]["properties"]["arguments"]["properties"]["parts"]
    assert parts["items"]["contentEncoding"] == "base64"
    post(admin, "add/store", arguments={"upload": {}, "parts": ["aGk="]})
    clock.advance()
    assert offline.notes("stored") == [["hi"]]
