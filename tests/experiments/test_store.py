import pytest

from experiments import store


def test_an_interrupted_run_resumes_with_nothing_lost_or_repeated(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "RESULTS", tmp_path)
    started = []

    def run(trial):
        started.append(trial)
        if started == [0, 1, 2]:
            raise KeyboardInterrupt
        return {"square": trial**2}

    with pytest.raises(KeyboardInterrupt):
        store.resume("table/example", 4, run)
    assert store.column(store.resume("table/example", 4, run), "square").tolist() == [0, 1, 4, 9]
    assert started == [0, 1, 2, 2, 3]
