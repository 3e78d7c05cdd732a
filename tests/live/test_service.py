"""The routes, in this process. test_processes.py has what needs a process of its own."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import polars as pl
import pytest
import schemathesis
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, given, settings
from prometheus_client.parser import text_string_to_metric_families

from longgame.live import dump
from longgame.serve.app import create_app
from longgame.serve.gate import MOST_BODY_BYTES

EVENT = {"id": "e", "user": "u1", "item": "i0001", "time": 1_900_000_000}
RANK = {"id": "new", "user": "u1", "k": 3}
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def http(open_live, small_run, store):
    with TestClient(create_app(open_live(store), small_run)) as client:
        client.post("/rank", json=RANK | {"id": "d"})
        yield client


def test_a_visit_over_http_reaches_the_store(http, store):
    odd = "Robert'); DROP TABLE x; -- ?%s/é\n"
    answer = http.post("/rank", json={"id": odd, "user": odd, "k": 2, "context": {"a": 1}}).json()
    assert (answer["id"], answer["model"]) == (odd, http.get("/health").json()["model"])
    item = answer["items"][1]["item"]
    times = [1_900_000_000.5, "2030-03-17T18:46:40.5+01:00", "2030-03-17 17:46:40.5"]
    events = [{"id": n, "user": odd, "item": item, "time": time} for n, time in enumerate(times)]
    events[0] |= {"decision": odd, "feedback": 1}
    assert http.post("/events", json=events).json() == {"stored": 3, "duplicates": 0}
    assert http.post("/events", json=events[0]).json() == {"stored": 0, "duplicates": 1}
    for stored in (1, 0):
        reward = http.post("/reward", json={"id": "r", "decision": odd, "value": 2.5})
        assert reward.json()["stored"] == stored
    log, user = dump(store).events, odd.strip()
    assert log["time"].dt.epoch("ms").to_list() == [1_900_000_000_500] * 3
    assert log.drop("time").rows() == [
        (user, item, 3.5, answer["items"][1]["probability"]),
        *[(user, item, None, None)] * 2,
    ]

    text = http.get("/metrics").text
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert values["longgame_requests_total", "/rank", "200"] == 2
    assert (values["longgame_events_total",], values["longgame_rewards_total",]) == (3, 1)
    assert http.delete("/users/Robert'); DROP TABLE x; -- %3F%25s%2Fé%0A").status_code == 200
    assert dump(store).events.is_empty() and "Robert" not in http.get("/metrics").text


def test_bad_input_names_its_field_and_changes_nothing(http, store):
    cases = [
        ("/rank", {"id": "new"}, 422, "user"),
        ("/rank", RANK | {"k": 0}, 422, "k"),
        ("/rank", RANK | {"k": 1001}, 422, "k"),
        ("/rank", RANK | {"k": True}, 422, "k"),
        ("/rank", RANK | {"user": "a\0"}, 422, "user"),
        ("/rank", RANK | {"user": "a" * 257}, 422, "user"),
        ("/rank", RANK | {"candidates": []}, 422, "candidates"),
        ("/rank", RANK | {"candidate": ["a"]}, 422, "candidate"),
        ("/rank", RANK | {"id": "d", "k": 4}, 409, "id"),
        ("/rank", '{"id": "new", "user": "\\ud800"}', 422, "user"),
        ("/rank", '{"id": "new", "user": "u", "context": {"age": NaN}}', 422, "context.age"),
        ("/rank", '{"id": ', 422, "body"),
        ("/events", [EVENT, EVENT | {"id": "f", "time": "soon"}], 422, "1.time"),
        ("/events", [EVENT | {"time": 1_900_000_000_000}], 422, "0.time"),
        ("/events", [EVENT, EVENT | {"item": "other"}], 409, "1.id"),
        ("/events", [EVENT | {"decision": "unknown"}], 422, "0.decision"),
        ("/events", [EVENT | {"decision": "d", "user": "u2"}], 422, "0.decision"),
        ("/events", [EVENT] * 10_001, 422, "body"),
        ("/events", " " * (MOST_BODY_BYTES + 1), 413, "body"),
        ("/reward", '{"id": "r", "decision": "d", "value": Infinity}', 422, "value"),
        ("/reward", {"id": "r", "decision": "unknown", "value": 1}, 422, "decision"),
        ("/items", {"add": ["fine"], "retire": ["unknown"]}, 422, "retire.0"),
        ("/items", {"add": ["i0001"], "retire": ["i0001"]}, 422, "retire.0"),
        ("/items", {"add": [""]}, 422, "add.0.item"),
    ]
    before, offered = dump(store), http.get("/metrics").text.count("longgame_items 60.0")
    for path, body, status, field in cases:
        sent = {"content": body, "headers": JSON} if isinstance(body, str) else {"json": body}
        answer = http.request("PUT" if path == "/items" else "POST", path, **sent)
        assert (answer.status_code, answer.json().get("field")) == (status, field), answer.text
    chunks = (b" " * 100_000 for _ in range(MOST_BODY_BYTES // 100_000 + 1))
    assert http.post("/events", content=chunks, headers=JSON).status_code == 413
    assert all(map(pl.DataFrame.equals, dump(store), before))
    assert len(http.post("/rank", json=RANK | {"user": "x", "k": 99}).json()["items"]) == 60
    assert offered == 1


def test_items_take_the_obvious_spellings(http):
    for number, (body, on_offer) in enumerate(
        [
            ({"add": ["a", {"id": 7, "features": {"genre": "jazz"}}]}, {"a", "7"}),
            ([{"item": "a", "retired": True}, "b"], {"7", "b"}),
            ({"items": [{"id": "b", "active": False}, {"item": "a"}]}, {"7", "a"}),
            ({"remove": ["a"]}, {"7"}),
            ({"item": "c", "title": "C"}, {"7", "c"}),
        ]
    ):
        assert http.put("/items", json=body).status_code == 200
        answer = http.post("/rank", json={"id": number, "user": "nobody", "k": 99}).json()
        assert {entry["item"] for entry in answer["items"] if entry["item"][0] != "i"} == on_offer


def test_a_swap_drops_no_request_and_a_damaged_model_is_refused(
    http, small_run, other_model, tmp_path
):
    other, damaged, stopping = tmp_path / "other", tmp_path / "damaged", threading.Event()
    other_model.save(other)
    file = next(shutil.copytree(small_run, damaged).glob("*.safetensors"))
    file.write_bytes(file.read_bytes()[:-1] + b"!")
    first = http.get("/health").json()["model"]

    def keep_asking():
        answers = []
        while not stopping.wait(0.01):
            answers.append(http.post("/rank", json=RANK | {"id": len(answers)}))
        return answers

    with ThreadPoolExecutor() as pool:
        asking = pool.submit(keep_asking)
        try:
            assert http.post("/model/rollback").status_code == 422
            second = http.put("/model", json={"path": str(other)}).json()["model"]
            refused = http.put("/model", json={"path": str(damaged)})
            assert refused.status_code == 422 and "damaged" in refused.text
            assert http.post("/rank", json=RANK).json()["model"] == second != first
            assert http.post("/rank", json=RANK | {"id": "d"}).json()["model"] == first
            assert http.post("/model/rollback").json()["model"] == first
        finally:
            stopping.set()
    assert {answer.status_code for answer in asking.result()} == {200}


def test_a_token_guards_everything_but_health(open_live, small_run, cli):
    with TestClient(create_app(open_live(exploration=0), small_run, "sesame")) as http:
        for header, status in (("", 401), ("Bearer sesam", 401), ("bearer sesame", 200)):
            headers = {"Authorization": header}
            assert http.post("/rank", json=RANK, headers=headers).status_code == status
            assert http.get("/metrics", headers=headers).status_code == status
        assert http.get("/health").status_code == 200
    # The run is missing, so nothing would listen even if the guard failed.
    refused = cli("serve", small_run / "missing", "--host", "0.0.0.0", "--port", "0")
    assert refused.status == 2 and "LONGGAME_TOKEN" in refused.err


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(open_live, small_run):
    app = create_app(open_live(holdout=0.3), small_run)
    schema, statuses = schemathesis.openapi.from_asgi("/openapi.json", app), set()
    for operation, mode in product(schema.get_all_operations(), schemathesis.GenerationMode):
        if not operation.ok().body and mode.is_negative:
            continue

        @settings(max_examples=5, suppress_health_check=list(HealthCheck))
        @given(operation.ok().as_strategy(generation_mode=mode))
        def send(case):
            statuses.add(case.call().status_code)

        send()
    assert {200, 422} <= statuses and max(statuses) < 500
