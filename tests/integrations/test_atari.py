import gymnasium as gym
import numpy as np
import pytest

import statemetric as sm

X, Y = 1, 2  # the axis that is collapsed to find a sprite's column, or its row
# Per factor: the sprite's colour, the rows that hold nothing else of it, the axis, the direction.
SPRITES = {
    "Boxing": {
        "player_x": (0xD6D6D6, 35, 178, X, 1),
        "player_y": (0xD6D6D6, 35, 178, Y, 1),
        "enemy_x": (0x000000, 35, 178, X, 1),
        "enemy_y": (0x000000, 35, 178, Y, 1),
    },
    "Breakout": {
        "ball_x": (0xC84848, 94, 188, X, 1),
        "ball_y": (0xC84848, 94, 188, Y, 1),
        "player_x": (0xC84848, 190, 193, X, 1),
    },
    "Freeway": {"player_y": (0xFCFC54, 20, 200, Y, -1)}
    | {f"enemy_car_x_{i}": (0x000000, 170 - 16 * i, 182 - 16 * i, X, 1) for i in range(10)},
    "Pong": {
        "ball_x": (0xECECEC, 34, 194, X, 1),
        "ball_y": (0xECECEC, 34, 194, Y, 1),
        "player_y": (0x5CBA5C, 34, 194, Y, 1),
        "enemy_y": (0xD5824A, 34, 194, Y, 1),
    },
    "Seaquest": {
        "player_x": (0xBBBB35, 40, 160, X, 1),
        "player_y": (0xBBBB35, 40, 160, Y, 1),
        "oxygen_meter_value": (0xA33915, 170, 175, X, 1),
    },
    "SpaceInvaders": {
        "player_x": (0x328432, 185, 195, X, 1),
        "enemies_x": (0x86861D, 28, 180, X, 1),
    },
}


@pytest.mark.parametrize("game", SPRITES)
def test_each_factor_is_where_its_sprite_is_drawn(game):
    env = sm.AtariFactors(sm.make_env(f"ALE/{game}-v5"))
    actions = iter(np.random.default_rng(0).integers(env.action_space.n, size=80).repeat(4))
    buffer = sm.collect(env, 300, policy=lambda _: next(actions))
    assert buffer.factor_names == tuple(SPRITES[game])
    colours = buffer.observations.astype(np.int32) @ np.int32([1 << 16, 1 << 8, 1])
    for name, told in zip(buffer.factor_names, buffer.factors.T, strict=True):
        colour, top, bottom, axis, direction = SPRITES[game][name]
        drawn = colours[:, top:bottom] == colour
        drawn = (drawn & (drawn.mean(0) < 0.9)).any(axis)  # without walls of that colour
        shown = drawn.any(1)
        offsets = drawn[shown].argmax(1) - direction * told[shown]
        assert told[shown].std() > 3, name
        assert np.mean(abs(offsets - np.median(offsets)) <= 2) > 0.7, name


def test_it_reads_through_wrappers_and_can_be_made_again():
    grey = sm.make_env("ALE/Pong-v5", env_args={"obs_type": "grayscale"})
    env = sm.AtariFactors(gym.wrappers.FrameStackObservation(grey, 2))
    both = gym.vector.SyncVectorEnv([lambda: env, lambda: gym.make(env.spec)])
    assert sm.collect(both, 4).factor_names == tuple(SPRITES["Pong"])


def test_anything_else_is_refused():
    with pytest.raises(sm.InputError, match="single Atari environment"):
        sm.AtariFactors(gym.make("CartPole-v1"))
    with pytest.raises(sm.InputError, match="of qbert are not known, only those of boxing"):
        sm.AtariFactors(sm.make_env("ALE/Qbert-v5"))
