import copy
import json
import shutil

import numpy as np
import pandas
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist
from scipy.stats import ortho_group, spearmanr
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

import statemetric as sm
from statemetric.inspection import names
from statemetric.sb3 import agent_encoder

RNG = np.random.default_rng(0)
PLACES = RNG.normal(size=(200, 6)).astype(np.float32)
BUFFER = sm.Buffer(PLACES, np.arange(200) % 20 == 0, factors={"x": PLACES[:, 0], "y": PLACES[:, 5]})


def rank(latents):
    return pytest.approx(sm.score(latents)["health"]["effective_rank"], rel=1e-4)


def keeping(count):
    """A network whose layer 2 keeps only the first inputs."""
    network = nn.Sequential(nn.Identity(), nn.Hardtanh(-9, 9), nn.Linear(6, 6, bias=False))
    network[2].weight.data = torch.diag(1.0 * (torch.arange(6) < count))
    return network


def test_a_collapse_is_found_and_dated():
    result = sm.inspect({30: keeping(2), 0: keeping(6), 10: keeping(6)}, BUFFER, ["1", "2"])
    table = pandas.DataFrame(result.table())
    assert table.step.tolist() == [0, 0, 10, 10, 30, 30]
    assert_allclose(table.effective_rank, [6, 6, 6, 6, 6, 2], atol=0.05)
    assert result.findings[:3] == [
        "layer 2 loses 67% of its dimensions after step 10: "
        "its effective rank falls from 6.0 to 2.0.",
        "layer 2 no longer predicts y at step 30, as it did earlier.",
        "Many units are dormant in step 30: layer 2 (67%).",
    ]
    assert result.findings[-1].startswith(
        "A linear probe predicts y from step 30: layer 1 (1.00), but no probe"
    )
    steady = sm.inspect({0: keeping(6), 1: keeping(6)}, BUFFER, "2")
    assert steady.findings == ["Nothing has collapsed, and no other score stands out."]


def test_scores_are_those_of_score_and_names_alone_claim_no_training():
    result = sm.inspect({"early": keeping(6), "late": keeping(2), "flat": np.ones(200)}, BUFFER)
    own, whole = result.scores["early"][None], sm.score(PLACES, buffer=BUFFER, dci=False)
    assert (own["health"], own["probes"]) == (whole["health"], whole["probes"])
    for name in ("factors", "pixels", "temporal"):
        assert own[name]["spearman"] == pytest.approx(whole[name]["spearman"])
    assert result.findings[0].startswith("Collapsed")
    assert result.findings[1].startswith("late has 67% fewer dimensions than early")
    assert result.similarity[2] == [None] * 3
    json.dumps(result.to_dict(), allow_nan=False)


def test_a_diverged_checkpoint_is_a_finding_and_the_others_stay():
    broken = keeping(6)
    broken[2].weight.data[0, 0] = np.nan
    result = sm.inspect({0: keeping(6), 1: keeping(6), 2: broken}, BUFFER, "2")
    assert result.findings[0].startswith("The latents of 2 hold NaN")
    assert [row["step"] for row in result.table()] == [0, 1]


def test_diverged_latents_are_left_out_too():
    result = sm.inspect({1: PLACES, 2: PLACES * 1e30, 3: PLACES * np.nan})
    assert result.findings[0].startswith("The latents of 3 hold NaN")
    assert [row["effective_rank"] for row in result.table()] == [rank(PLACES)] * 2


def test_latents_too_wide_for_memory_are_refused(monkeypatch):
    monkeypatch.setattr("statemetric.limits.available_memory", lambda: 10_000)
    with pytest.raises(sm.InputError, match="200 rows and 6 units needs"):
        sm.inspect(PLACES)


def test_a_random_policys_buffer_advises_the_state_and_never_noise(cartpole):
    noise = np.random.default_rng(0).normal(size=(len(cartpole), 32))
    result = sm.inspect({"noise": noise, "state": cartpole.observations}, cartpole)
    assert result.advice.startswith("Start with state, by fitted Q evaluation")


def test_options_that_would_do_nothing_are_refused(cli):
    np.save("z.npy", PLACES)
    assert "none is given" in cli.error("inspect", "z.npy", "--unpickle")
    with pytest.raises(sm.InputError, match="Move a module"):
        sm.inspect(keeping(1), BUFFER, device="cuda")


def test_saturation_and_a_growing_mean_are_named():
    wide = np.hstack([PLACES, PLACES**2])
    assert "as saturated units do" in sm.inspect(np.tanh(0.3 * wide + 6)).findings[0]
    assert "a growing mean" in sm.inspect({0: wide, 1: wide + 20}).findings[0]


@pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")
def test_a_scripted_module_gives_its_output():
    traced = torch.jit.trace(keeping(2), torch.from_numpy(PLACES))
    assert sm.inspect(traced, BUFFER).table()[0]["effective_rank"] == rank(PLACES[:, :2])


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.head = nn.Linear(6, 8), nn.Linear(8, 3)
        self.hidden.bias.data[:2] = -99

    def forward(self, x):
        return self.head(nn.functional.relu(self.hidden(x), inplace=True))


def test_all_layers_are_read_after_an_activation_that_is_a_function():
    network, x = Functional(), torch.from_numpy(PLACES)
    hidden, head = sm.inspect(network, BUFFER, "all").table()
    assert (hidden["dormant"], hidden["effective_rank"]) == (0.25, rank(network.hidden(x).relu()))
    assert head["effective_rank"] == rank(network(x))


def test_a_lone_line_and_a_tangled_factor_are_named():
    line = PLACES[:, :1] + 0.01 * np.random.default_rng(0).normal(size=(200, 16))
    assert "one direction in z" in sm.inspect({"z": line}).findings[0]
    wound = np.column_stack([np.cos(PLACES[:, 0]), PLACES[:, 0]])
    buffer = sm.Buffer(PLACES, factors={"height": wound[:, 0]})
    found = sm.inspect({"plain": wound[:, 0], "wound": wound[:, 1]}, buffer).findings
    assert "height from plain (1.00), but only nearest neighbours do from wound." in found[-1]


def hsic(first, second):
    """Song et al. 2012, Theorem 2."""
    k, m = (z @ z.T - np.diag((z**2).sum(1)) for z in (first, second))
    n = len(k)
    return np.trace(k @ m) + k.sum() * m.sum() / ((n - 1) * (n - 2)) - 2 * (k @ m).sum() / (n - 2)


def test_similarity_is_unbiased_cka():
    a, *unrelated = np.random.default_rng(1).normal(1, size=(21, 32, 8))
    b, turned = np.tanh(a[:, :5]), 3 * a @ ortho_group.rvs(8, random_state=0) + 7
    found = sm.inspect([a, b, turned, *unrelated]).similarity
    assert found[0][1:3] == pytest.approx([hsic(a, b) / np.sqrt(hsic(a, a) * hsic(b, b)), 1])
    wide, one_hot = np.tile(b, 8), np.eye(32)
    assert sm.inspect([a, wide, one_hot]).similarity[0] == pytest.approx([1, found[0][1], None])
    assert abs(np.mean(found[0][3:])) < 0.03


def test_similarity_does_not_depend_on_the_size_of_its_tiles(monkeypatch):
    subjects = [PLACES, np.tanh(PLACES[:, :2]), np.tile(PLACES**3, 40)]
    whole = sm.inspect(subjects).similarity
    monkeypatch.setattr("statemetric.scores.similarity.NUMBERS_AT_ONCE", 10_000)
    assert_allclose(sm.inspect(subjects).similarity, whole, rtol=1e-5)


def test_a_metric_gives_bisimulation_and_q_star():
    metric = sm.bisimulation_metric(sm.load_mdp("CliffWalking-v1"))
    latents = RNG.normal(size=(48, 2)) + metric.distances[:, :2] / 3
    [row] = sm.inspect(latents, metric=metric).table()
    pairs = metric.distances[np.triu_indices(48, 1)].round(4)
    assert row["bisimulation"] == pytest.approx(spearmanr(pdist(latents), pairs)[0], abs=0.01)
    assert row["probe_q_star"] == sm.score(latents, metric=metric)["probes"]["q_star"]["linear"]


class CleanAgent(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 5), nn.Tanh())
        self.actor = nn.Linear(5, 2)

    def get_action_and_value(self, x, action=None):
        return self.actor(self.network(x + 3))


def test_an_agent_without_forward_is_run_by_its_own_method():
    agent = CleanAgent()
    hidden = agent.network(torch.tensor(PLACES) + 3)
    rows = sm.inspect(agent, PLACES, "all").table() + sm.inspect(agent, PLACES).table()
    assert [row["layer"] for row in rows] == ["network.1", "network.3", None]
    assert rows[1]["effective_rank"] == rows[2]["effective_rank"] == rank(hidden)
    assert agent.training


def test_agents_see_through_their_wrappers_and_target_networks_are_passed_over(cartpole):
    env = VecNormalize(VecFrameStack(make_vec_env("CartPole-v1"), 2))
    agent, rows = DQN("MlpPolicy", env, buffer_size=50).learn(30), cartpole.subset(slice(80))
    found = sm.inspect({"dqn": agent}, cartpole, "all", rows=80).table()
    assert [row["layer"] for row in found] == ["q_net.q_net.1", "q_net.q_net.3"]
    assert found[1]["effective_rank"] == rank(agent_encoder(agent)(rows))
    plain = PPO("MlpPolicy", "CartPole-v1")
    [row] = sm.inspect(copy.deepcopy(plain.policy), rows).table()
    assert row["effective_rank"] == rank(agent_encoder(plain)(rows))


def test_the_command_reads_files_and_unpickles_only_if_asked(cli, cartpole):
    agent = PPO("MlpPolicy", VecNormalize(make_vec_env("CartPole-v1")), n_steps=64, n_epochs=1)
    agent.learn(16, CheckpointCallback(32, "run", "ppo", save_vecnormalize=True))
    (rows := cartpole.subset(slice(80))).save("b.npz")
    sm.train_encoder(rows, "random").save("mine")
    np.savetxt("z.csv", rows.observations, delimiter=",")
    given = [
        "inspect",
        "run/ppo_64_steps.zip",
        "mine",
        "z.csv",
        "run/ppo_32_steps.zip",
        "--buffer",
        "b.npz",
    ]
    assert "give --unpickle" in cli.error(*given)
    found = cli.json(*given, "--unpickle")["rows"]
    assert [row["step"] for row in found] == [32, 64, None, None]
    saved = PPO.load("run/ppo_64_steps.zip", agent.get_env())
    assert found[1]["effective_rank"] == rank(agent_encoder(saved)(rows))
    assert found[3]["effective_rank"] == rank(rows.observations)
    assert "does not load as an agent" in cli.error(
        "inspect", shutil.copy("b.npz", "b.zip"), "--unpickle"
    )
    assert "is the input" in cli.error("inspect", "z.csv", "--report", "z.csv")
    assert "effective rank" in cli.text("inspect", "z.csv")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("seed1/ckpt-9.npy seed1/ckpt-10.npy seed2/ckpt-9.npy", [("seed1", 9), ("seed1", 10)]),
        ("100.npy 20.npy", [("", 100), ("", 20)]),
        ("a_5_steps.zip a_6_steps.zip", [("a", 5), ("a", 6)]),
        ("seed1 seed2 resnet-18 resnet-50 step1.npy step1.csv", []),
    ],
)
def test_only_names_that_count_steps_make_a_run(given, expected):
    assert list(names.checkpoints(given.split()).values()) == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (({},), "nothing to inspect"),
        ((keeping(1),), "Give a buffer"),
        (([PLACES, PLACES[:9]],), "subject 2 has 9"),
        ((PLACES[:9], BUFFER), "need 200 rows"),
        ((PLACES, BUFFER, "all"), "Only modules have layers"),
        (({"w": keeping(1).state_dict()}, BUFFER), "not its weights alone"),
        ((keeping(1), BUFFER, ["fc"]), "Choose from: 0, 1, 2"),
        (({"wide": nn.Linear(7, 1)}, BUFFER), "wide cannot be run"),
        (({"nan": lambda x: x * np.nan}, BUFFER), "of nan hold NaN"),
        (("model.pt", BUFFER), "never loaded unasked"),
        ((["z.npy", "./z.npy"],), "given twice"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(sm.InputError, match=cause):
        sm.inspect(*arguments)


@pytest.mark.parametrize("text", ["nan,nan\n" * 40, "z0,z1\n" + "0.5,1.5\n" * 39 + ",1.5\n"])
def test_a_table_of_diverged_latents_is_a_finding(tmp_path, text):
    (tmp_path / "late.csv").write_text(text)
    early = np.random.default_rng(0).normal(size=(40, 2))
    assert "of late hold NaN" in str(sm.inspect({"early": early, "late": tmp_path / "late.csv"}))
