import os

import pytest

import statemetric as sm
from statemetric import identity
from statemetric.runs.jobs import Job
from statemetric.runs.stored import run_jobs


def test_a_broken_sweep_resumes_where_it_stopped(tmp_path):
    calls, broken = [], {2}

    def square(x):
        if x in broken:
            raise KeyboardInterrupt
        calls.append(x)
        return x * x

    jobs = [Job(square, {"x": x}) for x in range(4)]
    with pytest.raises(KeyboardInterrupt):
        run_jobs(jobs, "", store=tmp_path, workers=1)
    broken.clear()
    assert run_jobs(jobs, "", store=tmp_path, workers=1) == [0, 1, 4, 9]
    assert calls == [0, 1, 2, 3]


def test_runs_of_other_code_are_kept_but_not_used(tmp_path, monkeypatch):
    calls = []
    jobs = [Job(lambda x: calls.append(x) or len(calls), {"x": 0})]
    assert run_jobs(jobs, "", store=tmp_path) == [1]
    monkeypatch.setattr(identity, "_source_digest", lambda: "after a fix")
    with pytest.warns(sm.Notice, match="1 runs .* another version of the code"):
        assert run_jobs(jobs, "", store=tmp_path) == [2]
    assert len(list(tmp_path.iterdir())) == 2


def test_a_worker_that_dies_is_one_message():
    with pytest.raises(sm.InputError, match="worker process died"):
        run_jobs([Job(os._exit, {"status": 1})] * 2, "", workers=2)


def test_a_job_that_holds_a_users_function_is_never_reused(tmp_path):
    calls = []
    jobs = [Job(lambda f: f() or len(calls), {"f": lambda: calls.append(1)})]
    assert [run_jobs(jobs, "", store=tmp_path) for _ in range(2)] == [[1], [2]]
