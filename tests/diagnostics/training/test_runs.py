"""Each faulty run has exactly one finding. Its corrected form and healthy runs have none."""

import pytest

from tests.diagnostics.training import healthy_runs, reported_runs, varied_runs

RUN_SETS = [reported_runs.RUNS, varied_runs.RUNS, healthy_runs.RUNS]
FAULTY_RUNS = {name: run for runs in RUN_SETS for name, run in runs.faults.items()}
HEALTHY_RUNS = {name: run for runs in RUN_SETS for name, run in runs.healthy_runs.items()}

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.mark.parametrize("name", FAULTY_RUNS)
def test_fault_is_reported_and_its_fix_has_no_finding(name):
    run = FAULTY_RUNS[name]
    run.assert_is_reported(run.watch(False))
    assert run.watch(True).findings == []


@pytest.mark.parametrize("name", HEALTHY_RUNS)
def test_healthy_run_has_no_finding(name):
    assert HEALTHY_RUNS[name].watch().findings == []
