import pytest

from statemetric.runs.jobs import Job, run_jobs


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
