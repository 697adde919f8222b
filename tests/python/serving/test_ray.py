import http.client
import json
import os
import signal

import numpy as np
import pytest
import ray

import stoker
import stoker.ray
from ray_cluster import ray_cluster, ray_serve
from servers import LOOPBACK
from support import assert_close, build, parse, random

TABLE = random(10, 3, seed=1)
LOOKUP = parse("(int64[N,L] ids) => (float[N,L,3] rows) { rows = Gather(table, ids) }", table=TABLE)


@pytest.fixture(scope="module", autouse=True)
def logs(request, device, tmp_path_factory):
    """Starts two nodes, and yields Stoker's log on each. Only the second has a GPU, simulated unless one is under test."""
    first, second = (tmp_path_factory.mktemp("node") / "log" for _ in range(2))
    gpu = request.getfixturevalue("simulator") if device == "cpu" else {}
    with ray_cluster(
        {"env_vars": {"STOKER_LOG_FILE": str(first), "STOKER_CUDA_DRIVER": "absent"}},
        {"env_vars": {"STOKER_LOG_FILE": str(second), **gpu}, "num_gpus": 1},
    ):
        yield first, second


def dataset(rows, blocks=2):
    return ray.data.from_items([{"id": i, **row} for i, row in enumerate(rows)], override_num_blocks=blocks)


def collect(results):
    return sorted(results.take_all(), key=lambda row: row["id"])


def lookups(lengths):
    return [{"ids": random(length, dtype=np.int64, low=0, high=10)} for length in lengths]


def check_lookups(found, rows):
    assert [row["id"] for row in found] == list(range(len(rows)))
    for result, row in zip(found, rows, strict=True):
        assert_close([np.asarray(result["ids"]), result["rows"]], [row["ids"], TABLE[row["ids"]]])


@pytest.mark.parametrize("form", ["object", "file"])
def test_one_engine_serves_a_mixed_cluster(logs, device, tmp_path, form):
    rows, engine = lookups([4] * 20), build(LOOKUP, "cpu" if form == "object" else device)
    if form == "file":
        engine.save(tmp_path / "model.engine")
        engine = tmp_path / "model.engine"
    workers = ({"resources": {"node0": 1}}, "using the cpu"), ({"num_gpus": 1}, "using cuda:0")
    for log, (where, choice) in zip(logs, workers, strict=True):
        log.write_text("")
        check_lookups(collect(stoker.ray.predict(dataset(rows), engine, batch_size=8, workers=1, **where)), rows)
        assert choice in log.read_text()


def test_a_worker_killed_midway_loses_no_row(tmp_path):
    """Little room for results keeps the workers from running ahead of the loop that kills one."""
    rows = lookups([4] * 400)
    build(LOOKUP, "cpu").save(tmp_path / "model.engine")
    results = stoker.ray.predict(
        dataset(rows, blocks=40), tmp_path / "model.engine", batch_size=10, workers=2, device="cpu"
    )
    context = results.context
    context.execution_options.resource_limits = context.execution_options.resource_limits.copy(object_store_memory=1)
    found, killed = [], []
    for row in results.iter_batches(batch_size=None, prefetch_batches=0):
        found += [dict(zip(row, cells, strict=True)) for cells in zip(*row.values(), strict=True)]
        if not killed:
            killed = predictors()[:1]
            os.kill(killed[0]["Pid"], signal.SIGKILL)
    check_lookups(sorted(found, key=lambda row: row["id"]), rows)
    assert ray._private.state.actors(killed[0]["ActorID"])["NumRestarts"] == 1


def predictors():
    actors = ray._private.state.actors().values()
    return [actor for actor in actors if actor["State"] == "ALIVE" and "Predictor" in actor["ActorClassName"]]


def test_rows_of_differing_shapes():
    rows = lookups([1, 3, 3, 2, 5, 1])
    check_lookups(collect(stoker.ray.predict(dataset(rows), build(LOOKUP, "cpu"), device="cpu")), rows)


@pytest.mark.parametrize("shape", ["1,3", "3"])
def test_a_model_that_takes_one_row_at_a_time(shape):
    engine = build(parse(f"(float[{shape}] x) => (float[{shape}] y) {{ y = Neg(x) }}"), "cpu")
    rows = [{"x": random(3)} for _ in range(5)]
    found = collect(stoker.ray.predict(dataset(rows), engine, workers=1, device="cpu"))
    assert_close([row["y"] for row in found], [-row["x"] for row in rows])


def test_rows_that_would_affect_each_other_run_alone():
    engine = build(parse("(float[N,3] x) => (float[N,3] y) { y = CumSum(x, axis) }", axis=0), "cpu")
    rows = [{"x": random(3)} for _ in range(5)]
    found = collect(stoker.ray.predict(dataset(rows), engine, workers=1, device="cpu"))
    assert_close([row["y"] for row in found], [row["x"] for row in rows])


@pytest.mark.parametrize(
    "row, cause",
    [({"tokens": 1}, "no column for the input 'ids'"), ({"ids": [1], "rows": 0}, "would replace the column")],
)
def test_columns_that_do_not_fit(row, cause):
    with pytest.raises(Exception, match=f"(?s){cause}.*hint: "):
        stoker.ray.predict(dataset([row], blocks=1), build(LOOKUP, "cpu"), workers=1, device="cpu").take_all()


def test_arguments_that_do_not_fit():
    with pytest.raises(stoker.Error, match="cannot be a ModelProto"):
        stoker.ray.deployment(LOOKUP)
    with pytest.raises(stoker.Error, match="cannot batch 0"):
        stoker.ray.deployment("model.engine", max_batch_size=0)


class TestServe:
    MODEL = parse(
        "(int64[N,L] ids) => (float[N,L,3] rows) { rows = Gather(table, ids) }",
        table=np.vstack([TABLE, np.float32([np.nan, np.inf, 1])]),
    )

    @pytest.fixture(scope="class")
    def served(self):
        """The handle and the HTTP port."""
        from ray import serve

        engine = build(self.MODEL, "cpu", shapes={"ids": (1, 2)})  # so that the log tells of another shape
        with ray_serve() as port:
            yield serve.run(stoker.ray.deployment(engine, max_batch_size=3, batch_wait_timeout_s=2, device="cpu")), port

    def test_requests_run_together(self, served, logs):
        requests = [{"ids": random(rows, 2, dtype=np.int64, low=0, high=10)} for rows in (1, 3, 2)]
        pending = [served[0].remote(request) for request in requests]
        for request, response in zip(requests, pending, strict=True):
            assert_close(response.result(timeout_s=60), {"rows": TABLE[request["ids"]]})
        assert any("has the shape [6,2]" in log.read_text().replace(", ", ",") for log in logs if log.exists())

    @pytest.mark.parametrize("bad, cause", [({"ids": np.array([[99]])}, "index"), ("text", "not a dict")])
    def test_a_bad_request_fails_alone(self, served, bad, cause):
        first, failed, last = (served[0].remote(r) for r in ({"ids": np.array([[1]])}, bad, {"ids": np.array([[2]])}))
        with pytest.raises(stoker.Error, match=cause):
            failed.result(timeout_s=60)
        assert_close([r.result(timeout_s=60)["rows"] for r in (first, last)], [TABLE[None, [1]], TABLE[None, [2]]])

    def post(self, served, body):
        connection = http.client.HTTPConnection(LOOPBACK, served[1], timeout=60)
        connection.request("POST", "/", body)
        with connection.getresponse() as response:
            return response.status, json.load(response)

    def test_json_over_http(self, served):
        assert self.post(served, '{"ids": [[4, 5]]}') == (200, {"rows": [TABLE[4:6].tolist()]})

    def test_json_has_null_for_a_number_that_is_not_finite(self, served):
        assert self.post(served, '{"ids": [[10]]}')[1]["rows"] == [[[None, None, 1]]]

    @pytest.mark.parametrize(
        "body, cause",
        [
            ("{", "not JSON"),
            ("[]", "not a JSON object"),
            ('{"ids": [[1.5]]}', "not an array of int64"),
            ('{"ids": [[1], [2, 3]]}', "not an array of int64"),
            ('{"idz": [[1]]}', "no input 'idz'"),
        ],
    )
    def test_bad_json(self, served, body, cause):
        status, answer = self.post(served, body)
        assert status == 400 and cause in answer["error"]["message"] and answer["error"]["hint"]
