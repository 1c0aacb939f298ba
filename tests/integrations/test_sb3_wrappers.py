"""Each stack of Stable-Baselines3's wrappers, held against what those wrappers really show."""

import copy
from contextlib import nullcontext

import gymnasium as gym
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import DQN, PPO, SAC, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import (
    BitFlippingEnv,
    IdentityEnvMultiBinary,
    IdentityEnvMultiDiscrete,
)
from stable_baselines3.common.vec_env import (
    VecExtractDictObs,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
)

import statemetric as sm
from statemetric.buffers.observations import columns_of
from statemetric.integrations.saved_agents import unpickle_agent
from statemetric.sb3 import ScoreCallback, agent_encoder, policy_kwargs

pytestmark = pytest.mark.filterwarnings("error::statemetric.Notice")

SPACES = {
    "vector": gym.spaces.Box(20, 50, (3,)),
    "image": gym.spaces.Box(0, 255, (36, 38, 3), np.uint8),
}
SPACES["dict"] = gym.spaces.Dict(SPACES)


class Slides(gym.Env):
    """Shows seeded noise for five steps, and pays the number of the step."""

    action_space = gym.spaces.Box(-3, 5, (2,))

    def __init__(self, kind):
        self.observation_space = copy.deepcopy(SPACES[kind])

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.time = 0
        return self.observation_space.sample(), {"factors": [0]}

    def step(self, action):
        self.time, self.received = self.time + 1, [*getattr(self, "received", ()), action]
        info = {"factors": [self.time]}
        return self.observation_space.sample(), self.time, self.time == 5, False, info


def slides(kind, n=1):
    return make_vec_env(lambda: Slides(kind), n)


def small(env, kind=PPO, policy=None, **more):
    policy = (
        policy
        or ("MultiInput" if isinstance(env.observation_space, gym.spaces.Dict) else "Mlp")
        + "Policy"
    )
    more.setdefault("policy_kwargs", {"net_arch": [8]})
    return kind(policy, env, n_steps=8, batch_size=8, n_epochs=1, seed=0, **more)


STACKS = {
    "normalised": ("vector", VecNormalize),
    "stacked": ("vector", lambda env: VecFrameStack(env, 3)),
    "normalised, stacked": ("vector", lambda env: VecFrameStack(VecNormalize(env), 3)),
    "stacked, normalised": ("vector", lambda env: VecMonitor(VecNormalize(VecFrameStack(env, 3)))),
    "images stacked": ("image", lambda env: VecFrameStack(env, 2)),
    "images turned, stacked": ("image", lambda env: VecFrameStack(VecTransposeImage(env), 2)),
    "images turned, normalised": ("image", lambda env: VecNormalize(VecTransposeImage(env))),
    "dict": ("dict", lambda env: VecFrameStack(VecNormalize(env, norm_obs_keys=["vector"]), 2)),
    "one key": ("dict", lambda env: VecNormalize(VecExtractDictObs(env, "vector"))),
}


@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
@pytest.mark.parametrize("name", STACKS)
def test_an_agent_gets_what_its_wrappers_show_and_the_buffer_what_the_environment_gave(name):
    kind, wrap = STACKS[name]
    callback = ScoreCallback(every=8)
    agent = small(wrap(slides(kind))).learn(16, callback)
    assert all("factors" in scores for _, scores in callback.history)
    assert len(callback.history) == 2
    env, normaliser = agent.get_env(), agent.get_vec_normalize_env()
    frames = sm.collect(Slides(kind), 12, 7, policy=agent)
    given = sm.collect(env, 12, 7, policy=agent)
    acting = frames.steps_left > 0
    latents = [agent_encoder(agent)(rows)[acting] for rows in (frames, given.observations)]

    if normaliser is not None:  # until now it was learning, so any use of it would show
        normaliser.training = False
    env.seed(7)
    shown, actions, hidden = env.reset(), [], []
    agent.policy.action_net.register_forward_pre_hook(lambda _, x: hidden.append(x[0][0]))
    for _ in range(12):
        actions.append(agent.predict(shown, deterministic=True)[0])
        shown = env.step(actions[-1])[0]
    for buffer, found in zip((frames, given), latents, strict=True):
        assert_allclose(buffer.actions[acting], np.concatenate(actions), atol=1e-6)
        assert_allclose(found, torch.stack(hidden), atol=1e-4)
        assert_array_equal(buffer.rewards[acting], buffer.factors[acting, 0] + 1)
        assert np.flatnonzero(buffer.terminations).tolist() == [4, 10]
    assert_array_equal(frames.observations, sm.collect(Slides(kind), 12, 7).observations)
    if kind != "dict":
        assert_array_equal(given.observations[..., -3:], frames.observations)


def test_a_function_is_given_what_the_environment_shows():
    env, given = VecNormalize(slides("vector", 2), training=False), []
    env.obs_rms.mean += 100
    sm.collect(env, 2, policy=lambda batch: given.append(batch) or np.zeros((2, 2)))
    assert_array_equal(given, np.full((1, 2, 3), -10))


def test_a_vector_of_either_library_gives_the_same_buffer():
    ours, theirs = (
        sm.collect(env, 80, 3)
        for env in (gym.make_vec("FrozenLake-v1", 2), make_vec_env("FrozenLake-v1", 2))
    )
    for column in ("observations", "actions", "rewards", "terminations", "states"):
        assert_array_equal(getattr(ours, column), getattr(theirs, column))
    assert_array_equal(theirs.states, theirs.observations)
    with pytest.raises(sm.InputError, match="CartPole-v1 has no tabular MDP"):
        sm.load_mdp(make_vec_env("CartPole-v1"))


def test_a_recurrent_agent_keeps_its_memory_within_each_episode():
    agent = small(
        slides("vector"), RecurrentPPO, "MlpLstmPolicy", policy_kwargs={"lstm_hidden_size": 4}
    )
    buffer = sm.collect(gym.vector.SyncVectorEnv([lambda: Slides("vector")] * 2), 16, policy=agent)
    assert agent.policy.training
    memory = None
    for row in np.flatnonzero(buffer.steps_left):
        start = buffer.episode_starts[[row]]
        action, memory = agent.predict(buffer.observations[row], memory, start, deterministic=True)
        assert_allclose(buffer.actions[row], action, atol=1e-6)


def test_a_masked_agent_is_given_its_masks():
    env = ActionMasker(gym.make("FrozenLake-v1"), lambda e: np.arange(4) == e.unwrapped.s % 4)
    buffer = sm.collect(env, 40, policy=small(env, MaskablePPO))
    acting = buffer.steps_left > 0
    assert_array_equal(buffer.actions[acting], buffer.states[acting] % 4)


def test_what_a_loaded_agent_has_lost_is_named(tmp_path):
    env = VecNormalize(slides("vector"))
    trained = small(env).learn(8)
    trained.save(tmp_path / "a")
    for given in (None, slides("vector")):
        with pytest.raises(sm.InputError, match="VecNormalize, and lacks it"):
            agent_encoder(PPO.load(tmp_path / "a", given))
    with pytest.raises(sm.InputError, match="has no statistics"):
        agent_encoder(PPO.load(tmp_path / "a", VecNormalize(slides("vector"))))
    agent_encoder(PPO.load(tmp_path / "a", VecNormalize(slides("vector"), norm_obs=False)))
    agent_encoder(PPO.load(tmp_path / "a", slides("vector")).learn(8))
    for policy in (PPO.load(tmp_path / "a"), trained.policy):
        assert_array_equal(*(sm.collect(env, 5, policy=a).actions for a in (policy, trained)))
    with pytest.raises(sm.InputError, match="A policy alone"):
        sm.collect(Slides("vector"), 5, policy=trained.policy)
    SAC("MlpPolicy", env, buffer_size=30).learn(20).save(tmp_path / "b")
    with pytest.raises(sm.InputError, match="VecNormalize, and lacks it"):
        sm.collect(Slides("vector"), 5, policy=SAC.load(tmp_path / "b"))
    small(VecFrameStack(slides("vector"), 2)).save(tmp_path / "c")
    with pytest.raises(sm.InputError, match=r"\(3,\), but the agent reads \(6,\)"):
        sm.collect(Slides("vector"), 5, policy=PPO.load(tmp_path / "c"))


@pytest.mark.parametrize("normalised", [True, False])
def test_an_off_policy_agent_that_lost_its_normaliser_is_told_by_the_data(
    tmp_path, cartpole, normalised
):
    unbounded = gym.spaces.Box(-np.inf, np.inf, (4,))  # so that only the data can show it
    env = make_vec_env("CartPole-v1")
    env.observation_space = unbounded
    trained = DQN("MlpPolicy", VecNormalize(env) if normalised else env, buffer_size=9, seed=0)
    trained.learn(100).save(tmp_path / "a")
    agent = DQN.load(tmp_path / "a")
    with pytest.raises(sm.InputError, match="looks normalised") if normalised else nullcontext():
        agent_encoder(agent)(cartpole)


def test_images_under_a_normaliser_of_rewards_need_none(tmp_path):
    trained = small(VecNormalize(slides("image"), norm_obs=False)).learn(8)
    trained.save(tmp_path / "a")
    agents = PPO.load(tmp_path / "a"), trained.policy, trained
    loaded, bare, live = (sm.collect(Slides("image"), 3, policy=a).actions for a in agents)
    assert_array_equal(loaded, live)
    assert_array_equal(bare, live)


@pytest.mark.parametrize("name", ["Slides", "best_model", "rl_model_8_steps"])
def test_a_file_of_the_zoo_gets_its_normaliser_and_frame_stack(tmp_path, name):
    agent = small(VecFrameStack(VecNormalize(slides("vector", 2)), 3)).learn(8)
    agent.save(tmp_path / name)
    (tmp_path / "Slides").mkdir()
    agent.get_vec_normalize_env().save(tmp_path / "Slides/vecnormalize.pkl")
    with pytest.warns(sm.Notice, match="loaded with the VecNormalize statistics"):
        loaded = unpickle_agent(tmp_path / f"{name}.zip", "cpu")
    frames = sm.collect(Slides("vector"), 9)
    assert_array_equal(agent_encoder(loaded)(frames), agent_encoder(agent)(frames))
    small(slides("vector")).learn(8).save(tmp_path / name)  # another agent's statistics
    assert unpickle_agent(tmp_path / f"{name}.zip", "cpu").env is None


def test_an_agent_with_hindsight_replay_opens_from_its_file(tmp_path):
    env = BitFlippingEnv(4)
    agent = DQN("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, buffer_size=10)
    agent.save(tmp_path / "her")
    rows, loaded = sm.collect(env, 5), unpickle_agent(tmp_path / "her.zip", "cpu")
    assert_array_equal(agent_encoder(loaded)(rows), agent_encoder(agent)(rows))


def test_a_normaliser_under_another_wrapper_is_applied_once_and_does_not_move():
    normaliser = VecNormalize(slides("vector"))
    agent = small(sm.encode_observations(normaliser, lambda batch: -batch)).learn(8)
    before = normaliser.obs_rms.mean.copy()
    with pytest.warns(sm.Notice, match="normalised too"):
        rows = sm.collect(agent.env, 5, policy=agent).observations
    assert normaliser.training
    assert_array_equal(normaliser.obs_rms.mean, before)
    with pytest.warns(sm.Notice, match="observations that passed it too"):
        found = agent_encoder(agent)(rows)
    assert_allclose(found, agent.policy.mlp_extractor.policy_net(torch.tensor(rows)).detach())


def test_other_bounds_show_the_wrapper_that_a_loaded_agent_misses(tmp_path):
    env = gym.wrappers.RescaleObservation(Slides("vector"), np.float32(-1), np.float32(1))
    small(env).save(tmp_path / "a")
    sm.collect(env, 2, policy=(agent := PPO.load(tmp_path / "a")))
    with pytest.raises(sm.InputError, match=r"reads Box\(-1"):
        sm.collect(Slides("vector"), 2, policy=agent)


def test_a_gymnasium_wrapper_that_the_agent_misses_is_named():
    own, other = (gym.wrappers.NormalizeObservation(gym.make("CartPole-v1")) for _ in range(2))
    sm.collect(own, 5, policy=(agent := small(own)))
    for env in ("CartPole-v1", other):
        with pytest.raises(sm.InputError, match="trained under NormalizeObservation,"):
            sm.collect(env, 5, policy=agent)
    with pytest.warns(sm.Notice, match="under NormalizeObservation. Give"):
        agent_encoder(agent)
    with pytest.raises(sm.InputError, match="acts in Box"):
        sm.collect("Pendulum-v1", 5, policy=small(slides("vector")))


def test_an_agent_of_another_tabular_mdp_is_refused():
    agent = small(gym.make("FrozenLake-v1"))
    with pytest.raises(sm.InputError, match=r"reads Discrete\(16\), but"):
        sm.collect("CliffWalking-v1", 5, policy=agent)
    with pytest.raises(sm.InputError, match="An observation is 47"):
        agent_encoder(agent)(np.arange(48))
    with pytest.raises(sm.InputError, match="48 states and the other 16"):
        agent.learn(8, ScoreCallback(mdp=sm.load_mdp("CliffWalking-v1")))


@pytest.mark.parametrize("kind", [IdentityEnvMultiBinary, IdentityEnvMultiDiscrete])
def test_an_agent_acts_in_a_vector_of_any_space(kind):
    env = make_vec_env(lambda: kind(3), 2)
    buffer = sm.collect(env, 8, policy=(agent := small(env)))
    acting = buffer.steps_left > 0
    expected = agent.predict(buffer.observations[acting], deterministic=True)[0]
    assert_array_equal(buffer.actions[acting], expected)
    with pytest.raises(sm.InputError, match="An observation is"):
        agent_encoder(agent)(buffer.observations + 3)


@pytest.mark.parametrize("kind", [IdentityEnvMultiBinary, IdentityEnvMultiDiscrete])
def test_an_encoder_of_categories_gives_an_agent_its_own_latents(kind):
    buffer = sm.collect(kind(3), 300)
    encoder = sm.train_encoder(buffer, "random")
    expected = encoder.encode(buffer.observations)
    policy = small(kind(3), policy_kwargs=policy_kwargs(encoder)).policy
    found = policy.extract_features(policy.obs_to_tensor(buffer.observations)[0])
    assert_allclose(found, expected, atol=1e-6)
    first = sm.encode_observations(kind(3), encoder).reset()[0]
    assert np.abs(expected - first).max(1).min() < 1e-6
    with pytest.raises(sm.InputError, match="does not fit"):
        small(kind(4), policy_kwargs=policy_kwargs(encoder))


def test_a_given_mdp_is_used_under_a_wrapper_that_hides_the_environments_own():
    env = gym.wrappers.TransformAction(gym.make("FrozenLake-v1"), int, None)
    small(env).learn(8, callback := ScoreCallback(every=8, mdp=sm.load_mdp("FrozenLake-v1")))
    assert callback.history[0][1]["bisimulation"]["spearman"] is not None


def test_a_given_model_is_not_shown_to_the_agent_past_its_wrappers():
    env = gym.wrappers.TransformObservation(gym.make("FrozenLake-v1"), lambda s: 15 - s, None)
    callback = ScoreCallback(every=32, mdp=sm.load_mdp("FrozenLake-v1"))
    small(env).learn(32, callback)
    assert callback.history[0][1]["coverage"]["states"] < 16  # the states met, as they were shown


def test_stacked_frames_of_a_tabular_mdp_are_scored_by_their_states():
    callback = ScoreCallback(every=30)
    env = VecFrameStack(make_vec_env("statemetric/Gridworld-v0", env_kwargs={"encoding": "N"}), 2)
    small(env).learn(32, callback)
    assert callback.history[0][1]["bisimulation"]["spearman"] is not None
    other = ScoreCallback(mdp=sm.load_mdp("FrozenLake-v1", env_args={"is_slippery": False}))
    with pytest.warns(sm.Notice, match="not that of FrozenLake-v1"):
        small(gym.make("FrozenLake-v1")).learn(8, other)


@pytest.mark.parametrize("scaled", [True, False])
@pytest.mark.parametrize("brightest", [1, 255])
def test_the_extractor_undoes_scaling_only_where_there_is_any(tmp_path, scaled, brightest):
    buffer = sm.collect(Slides("image"), 5)
    encoder, frames = sm.train_encoder(buffer, "random"), buffer.observations // 128 * brightest
    arguments = policy_kwargs(encoder) | {"normalize_images": scaled}
    small(slides("image"), policy_kwargs=arguments).save(tmp_path / "a")
    policy = PPO.load(tmp_path / "a", policy_kwargs=arguments).policy
    found = policy.extract_features(policy.obs_to_tensor(frames)[0])
    assert_allclose(found, encoder.encode(frames), atol=1e-5)
    with pytest.raises(ValueError, match="do not equal"):
        PPO.load(
            tmp_path / "a",
            policy_kwargs=arguments | policy_kwargs(sm.train_encoder(buffer, "random", 1)),
        )


@pytest.mark.filterwarnings("ignore:On held-out episodes")
@pytest.mark.parametrize("kind", ["image", "dict"])
def test_the_default_encoder_gives_the_same_latents_in_an_agent_and_a_wrapper(tmp_path, kind):
    buffer = sm.collect(Slides(kind), 40, 7)
    encoder = sm.train_encoder(buffer, "salient", steps=2)
    expected, rows = encoder.encode(buffer.observations), columns_of(buffer.observations)
    small(slides(kind), policy_kwargs=policy_kwargs(encoder)).learn(8).save(tmp_path / "a")
    policy = PPO.load(tmp_path / "a").policy
    found = policy.extract_features(policy.obs_to_tensor(rows.get("", rows))[0])
    assert_allclose(found, expected, atol=1e-3)
    small(slides(kind), policy_kwargs=policy_kwargs(encoder, frozen=False)).learn(8)
    first = sm.encode_observations(Slides(kind), encoder).reset(seed=7)[0]
    assert_array_equal(first, encoder.encode(buffer.observations[:1])[0])


def test_an_encoder_under_a_normaliser_is_refused():
    encoder = sm.train_encoder(sm.collect(Slides("vector"), 9), "random")
    with pytest.raises(sm.InputError, match="Under VecNormalize"):
        small(VecNormalize(slides("vector")), policy_kwargs=policy_kwargs(encoder))
    with pytest.raises(sm.InputError, match="Under VecNormalize"):
        sm.encode_observations(VecNormalize(slides("vector")), encoder)
    small(VecNormalize(slides("vector"), norm_obs=False), policy_kwargs=policy_kwargs(encoder))


def test_an_encoded_vector_shows_latents_even_as_episodes_end():
    env = sm.encode_observations(slides("vector", 2), lambda batch: 2 * batch[:, :2])
    plain = sm.collect(slides("vector", 2), 24)
    assert_array_equal(sm.collect(env, 24).observations, 2 * plain.observations[:, :2])
    with pytest.warns(sm.Notice, match="first observations that it meets"):
        small(env).learn(16, callback := ScoreCallback(every=16))
    assert callback.history


@pytest.mark.parametrize("kind", ["image", "dict"])
def test_a_replay_buffer_is_read_as_the_environment_gave_and_received(kind):
    env, policy = Slides(kind), "MlpPolicy" if kind == "image" else "MultiInputPolicy"
    agent = SAC(policy, env, buffer_size=20, seed=7, policy_kwargs={"net_arch": [2]}).learn(10)
    buffer = sm.load_buffer(agent)
    assert_array_equal(buffer.observations, sm.collect(Slides(kind), 10, 7).observations)
    assert_allclose(buffer.actions[buffer.steps_left > 0], env.received, atol=1e-5)
    with pytest.warns(sm.Notice) as heard:
        alone = sm.load_buffer(agent.replay_buffer)
    assert ["channels first" in str(n.message) for n in heard] == [True, False]
    assert_array_equal(alone.actions, buffer.actions)
    encoder = sm.train_encoder(alone, "random")
    first = sm.encode_observations(Slides(kind), encoder).reset(seed=7)[0]
    assert_allclose(first, encoder.encode(alone.observations[:1])[0], atol=1e-5)


def test_other_bounds_of_actions_are_refused():
    agent, env = small(slides("vector")), Slides("vector")
    env.action_space = gym.spaces.Box(-1, 1, (2,))
    with pytest.raises(sm.InputError, match=r"acts in Box\(-3"):
        sm.collect(env, 2, policy=agent)


def test_a_replay_buffer_under_two_normalisers_is_noticed():
    env = VecNormalize(VecNormalize(slides("vector")), norm_obs=False)
    agent = SAC("MlpPolicy", env, buffer_size=9, policy_kwargs={"net_arch": [8]}).learn(3)
    with pytest.warns(sm.Notice, match="only its outer"):
        assert sm.load_buffer(agent).observations.max() < 20


def test_a_vector_is_refused_where_a_model_is_needed():
    for function in (sm.load_mdp, sm.SuperfluousFeature):
        with pytest.raises(sm.InputError, match="single environment"):
            function(make_vec_env("FrozenLake-v1", 2))
