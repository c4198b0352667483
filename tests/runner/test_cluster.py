import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import psutil
import pytest
from distributed import Client, LocalCluster, Worker
from helpers import birth_death, model

import rxdsl
from rxdsl.runtime import cluster

ANALYSES = """priors { birth ~ uniform(5, 15); death ~ uniform(0.5, 2) }
    experiment f { replicates = 7; set birth ~ lognormal(sd_log = 0.1); run until 2; observe X }
    analysis paths = simulate(e, ssa, 1001, points = 5); analysis fim = pathwise_fim(paths)
    analysis shares = sobol(f.X, samples = 64); analysis slopes = elasticity(f.X)
    analysis noisy = predict(f.X, samples = 33, engine = ssa)"""


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**options) as local, Client(local, set_as_default=False) as client:
        yield client


@pytest.mark.xdist_group("cluster")
def test_threads_and_a_cluster_agree_when_a_worker_dies_and_explain_failures_alike(
    client, monkeypatch
):
    monkeypatch.setattr(cluster, "NOT_WORTH_SENDING", -1)
    study, killed = birth_death(ANALYSES, 3000), []
    expected = study.run(workers=1)
    assert all(study.run(workers=2)[name].identical(expected[name]) for name in ["shares"])

    def kill(name, done):
        if name == "fim" and 0 < done < 1 and not killed:
            killed.append(psutil.Process(next(iter(client.cluster.workers.values())).pid))
            killed[0].kill()

    monkeypatch.setattr(cluster, "_here", pytest.fail)
    monkeypatch.setattr(cluster, "SECONDS_PER_LOOK", 0.01)
    found = study.run(client=client, progress=kill)
    assert killed and all(found[name].identical(expected[name]) for name in expected)

    rest = "experiment e { run until 5 }; analysis p = simulate(e, ssa, 100)"
    with pytest.raises(rxdsl.SimulationError, match=r"negative \(-0.5\)"):
        model("X = 0", "0 -> X @ rate = 2.5 - X", "", rest).run(client=client)


@pytest.mark.xdist_group("cluster")
def test_interrupt_stops_the_simulations_on_workers(client):
    def is_simulating():
        return any(frame.f_code.co_name == "work" for frame in sys._current_frames().values())

    def count_simulating_workers():
        return sum(client.run(is_simulating).values())

    def interrupt_when_running(name, progress):
        if count_simulating_workers():
            raise KeyboardInterrupt

    # 2e10 reaction events in each path take minutes.
    study = birth_death("analysis paths = simulate(e, ssa, 2, points = 3)", until=1e9)
    with pytest.raises(KeyboardInterrupt):
        study.run(client=client, progress=interrupt_when_running)
    deadline = time.monotonic() + 20
    while count_simulating_workers():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def start_dask_without_rxdsl(*arguments):
    code = "import sys; sys.modules['rxdsl'] = None; from dask.__main__ import main; main()"
    options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with subprocess.Popen([sys.executable, "-c", code, *arguments, *options]) as process:
        try:
            yield
        finally:
            process.kill()


def test_only_workers_need_rxdsl(tmp_path):
    study = birth_death("analysis paths = simulate(e, ssa, 8, points = 3)", until=5)
    scheduler_file = ["--scheduler-file", str(tmp_path / "scheduler.json")]
    with ExitStack() as stack:
        stack.enter_context(start_dask_without_rxdsl("scheduler", "--port", "0", *scheduler_file))
        client = Client(scheduler_file=scheduler_file[1], set_as_default=False)
        stack.enter_context(client)
        with (
            start_dask_without_rxdsl("worker", "--no-nanny", *scheduler_file),
            pytest.raises(rxdsl.SimulationError, match="worker cannot import rxdsl"),
        ):
            study.run(client=client)

        async def start_worker():
            address = client.scheduler.address
            return await Worker(address, host="127.0.0.1", dashboard_address=None, nthreads=1)

        stack.callback(client.sync, client.sync(start_worker).close)
        assert study.run(client=client)["paths"].identical(study.run()["paths"])


def test_a_formula_of_any_depth_can_be_sent():
    from distributed.protocol import pickle

    from rxdsl.runtime.system import Job

    names = [f"X{index}" for index in range(3000)]
    study = model(
        ", ".join(names) + " = 1",
        "X0 -> 0 @ k = 1",
        "",
        f"experiment e {{ observe y = {' + '.join(names)} }}",
    )
    course = study._plan.outcomes.courses["e"]
    recipe = cluster._recipe(Job(course, "ode", (course.readings["y"],), (), False, True), ())
    assert pickle.loads(pickle.dumps(recipe)).job.outputs == recipe.job.outputs
