"""Files that a released optirl wrote. They are never regenerated: a change needs a migration."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

import optirl
from tests.product.agent_cases import CASES, VERSION1
from tests.storage import further
from tests.storage.behaviour import behaviour, supplied

RECORDED = json.loads(Path(__file__).with_name("version1_next.json").read_text())
VERSION2 = Path(__file__).with_name("version2")
RECORDED2 = json.loads(Path(__file__).with_name("version2_next.json").read_text())


def assert_as_recorded(found, recorded):
    assert found.keys() == recorded.keys()
    for name, value in recorded.items():
        if name in ("choices", "policy", "members", "batch", "episodes"):
            assert found[name] == value, name
        elif name in ("intervals", "replanned"):
            # Version 1 spent 2δ on a certificate, so today's intervals are a little wider.
            width = np.ptp(recorded["intervals"])
            np.testing.assert_allclose(found[name], value, rtol=0, atol=0.15 * width + 1e-9)
        else:
            np.testing.assert_allclose(found[name], value, rtol=1e-6, atol=1e-9, err_msg=name)


@pytest.mark.filterwarnings("ignore::optirl.AssumptionWarning")
@pytest.mark.parametrize("name", RECORDED)
def test_a_version_1_agent_does_next_what_it_would_have_done(name, tmp_path):
    agent = optirl.load(VERSION1 / f"{name}.optirl", **supplied(name))
    agent.save(tmp_path / "again")
    for copy in (agent, optirl.load(tmp_path / "again", **supplied(name))):
        assert_as_recorded(behaviour(copy, RECORDED[name]["dim"]), RECORDED[name]["next"])


@pytest.mark.parametrize("case", [case for case in CASES if str(case) in RECORDED], ids=str)
def test_a_version_1_agent_plays_on(case):
    agent = optirl.load(VERSION1 / f"{case}.optirl")
    assert optirl.run(case.problem().env, agent, case.episodes, seed=1).episodes > 0


def test_every_stored_agent_is_tested():
    assert {path.stem for path in VERSION1.iterdir()} == set(RECORDED)
    assert {path.stem for path in VERSION2.iterdir()} == set(RECORDED2)


def test_a_version_1_study_loads_whole():
    study = optirl.load_study(Path(__file__).with_name("study_version1"))
    assert study.table["agent"].tolist() == ["golf", "uniform"]
    golf, uniform = study.runs
    assert uniform.regret == pytest.approx(100 * (3.39726396 - 0.04378902))
    assert golf.trace.regret[-1] == golf.regret <= golf.bound
    assert (golf.policy.shape, len(golf.plans.gap)) == ((20, 6), golf.details["plans"])


def test_a_version_1_kernel_agent_proves_no_more_as_its_steps_are_out_of_order():
    agent = optirl.load(VERSION1 / "golf_continuous-mdp.optirl")
    proved, planned = agent.least_upper_bound, len(agent.plan_log)
    result = optirl.run("continuous-mdp", agent, 100_000)
    assert len(agent.plan_log) > planned
    assert agent.least_upper_bound == proved
    assert "order of its steps" in result.advice[-1]


def later_batches(name):
    with np.load(VERSION2.with_name("version2_episodes.npz")) as arrays:
        return [
            optirl.Transitions(episodes, *(arrays[f"{name}.{place}.{c}"] for c in further.COLUMNS))
            for place, episodes in enumerate(RECORDED2[name]["episodes"])
        ]


@pytest.mark.filterwarnings("ignore::optirl.AssumptionWarning")
@pytest.mark.parametrize("name", RECORDED2)
def test_a_version_2_agent_learns_on_as_it_would_have(name, tmp_path):
    recorded, code = RECORDED2[name], further.CODE.get(name, {})
    optirl.load(VERSION2 / f"{name}.optirl", **code).save(tmp_path / "again")
    agent = optirl.load(tmp_path / "again", **code)
    stages = further.stages(agent, recorded["dim"], recorded["offers"], later_batches(name))
    for found, expected in zip(stages, recorded["next"], strict=True):
        assert found.keys() == expected.keys()
        for key, value in expected.items():
            if key == "choices":
                assert found[key] == value
            else:
                np.testing.assert_allclose(found[key], value, rtol=1e-6, atol=1e-9, err_msg=key)


@pytest.mark.parametrize("case", [case for case in CASES if str(case) in RECORDED2], ids=str)
def test_a_version_2_agent_plays_on_and_keeps_its_certificate(case, monkeypatch):
    with monkeypatch.context() as patch:
        # The model must be the recorded one to the last bit, and NumPy's exp varies by processor.
        patch.setattr(np, "exp", np.vectorize(math.exp))
        env = case.problem().env
    agent = optirl.load(VERSION2 / f"{case}.optirl")
    assert optirl.run(env, agent, case.episodes, seed=1).episodes > 0
    assert (not agent.caveats) == RECORDED2[str(case)]["certified"]
