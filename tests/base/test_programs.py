import pytest
from numpy.testing import assert_allclose

from drjax import learners
from drjax.base import programs
from tests.samples import labelled


def mappings():
    return len(programs._MAPPINGS.read_bytes().splitlines())


@pytest.mark.skipif(not programs._MAPPING_LIMIT.exists(), reason="only Linux limits a process's mappings")
def test_many_shapes_never_use_up_the_memory_mappings(tmp_path, monkeypatch):
    x, y, _ = labelled()

    def scores(steps):
        return learners.svm(x, y > 0, max_steps=steps)(x)

    expected, before = scores(50), mappings()
    scores(51)
    per_program = mappings() - before
    assert per_program > 30
    # Three quarters of this limit is one more program away.
    allowed = mappings() + per_program // 2
    (tmp_path / "limit").write_text(str(allowed * 4 // 3))
    monkeypatch.setattr(programs, "_MAPPING_LIMIT", tmp_path / "limit")
    for steps in range(52, 57):
        assert_allclose(scores(steps), expected)
        assert mappings() < allowed + 2 * per_program
