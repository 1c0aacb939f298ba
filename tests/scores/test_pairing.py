"""Rows are paired by the states that their files name, in `score` and `inspect` alike."""

import numpy as np
import pandas as pd
import pytest

import statemetric as sm

PLACES = pd.DataFrame({"y": np.arange(16) // 4, "x": np.arange(16) % 4})
SHUFFLED = PLACES.sample(frac=1, random_state=0)


def stress(cli, *arguments):
    return cli.json("score", *arguments, "--no-dci", "--norm", "l1")["factors"]["stress"]


def test_factors_follow_an_mdps_states_and_are_refused_without_any(cli):
    np.save("z.npy", PLACES)
    SHUFFLED.to_csv("f.csv", index_label="state")
    assert stress(cli, "z.npy", "--factors", "f.csv", "--mdp", "FrozenLake-v1") < 1e-9
    assert "out of order" in cli.error("score", "z.npy", "--factors", "f.csv")


def test_names_match_in_any_letter_case_or_are_refused(cli):
    PLACES.rename("s{}".format).to_csv("z.csv", index_label="state")
    SHUFFLED.rename("S{}".format).to_csv("f.csv", index_label="state")
    assert stress(cli, "z.csv", "--factors", "f.csv") < 1e-9
    SHUFFLED.rename("cell {}".format).to_csv("f.csv", index_label="state")
    assert 'such as "s0"' in cli.error("score", "z.csv", "--factors", "f.csv")


def test_a_table_of_states_follows_the_buffers(cli):
    visits = np.random.default_rng(0).integers(16, size=40)
    sm.Buffer(PLACES.to_numpy()[visits], states=visits, factors=PLACES.loc[visits]).save("b.npz")
    SHUFFLED.to_csv("z.csv", index_label="state")
    assert stress(cli, "z.csv", "--buffer", "b.npz") < 1e-9
    assert sm.inspect("z.csv", "b.npz").table()[0]["pixels"] == pytest.approx(1)


def test_data_frames_are_paired_as_their_files_are():
    by_index = SHUFFLED.rename_axis("state")
    for frame in (by_index, by_index.reset_index()):
        found = sm.score(frame, factors=by_index[::-1], norm="l1", dci=False)
        assert (found["health"]["units"], found["factors"]["stress"]) == (2, pytest.approx(0))
        assert sm.inspect([frame, by_index[::-1]]).similarity[0][1] == pytest.approx(1)


def test_archives_of_factors_are_paired_by_their_states(cli):
    PLACES.to_csv("z.csv", index_label="state")
    np.savez("columns.npz", state=SHUFFLED.index, **SHUFFLED.to_dict("list"))
    sm.Buffer(np.zeros(16), states=SHUFFLED.index.to_numpy(), factors=SHUFFLED).save("b.npz")
    for name in ("columns.npz", "b.npz"):
        assert stress(cli, "z.csv", "--factors", name) < 1e-9


@pytest.mark.parametrize("name", [lambda state: state + 1, "s{}".format])
def test_shuffled_states_of_any_numbering_need_a_partner(name):
    with pytest.raises(sm.InputError, match="out of order"):
        sm.score(PLACES, factors=SHUFFLED.rename(name).rename_axis("state"))


def test_repeated_samples_count_once_in_score_and_inspect():
    metric = sm.bisimulation_metric(sm.load_mdp("FrozenLake-v1"))
    buffer, table = sm.collect("FrozenLake-v1", 400), SHUFFLED.rename_axis("state")
    right = sm.score(table, metric=metric, buffer=buffer)["bisimulation"]["spearman"]
    [row] = sm.inspect(table, buffer, metric=metric).table()
    assert row["bisimulation"] == pytest.approx(right)


def test_inspect_pairs_files_with_the_metric_and_with_each_other(cli):
    metric = sm.bisimulation_metric(sm.load_mdp("FrozenLake-v1"))
    right = pytest.approx(sm.score(PLACES, metric=metric)["bisimulation"]["spearman"])
    SHUFFLED.to_csv("a.csv", index_label="state")
    PLACES[::-1].to_csv("b.csv", index_label="state")
    for subjects in (["a.csv", "b.csv"], ["a.csv", PLACES]):
        result = sm.inspect(subjects, metric=metric)
        assert [row["bisimulation"] for row in result.table()] == [right, right]
        assert result.similarity[0][1] == pytest.approx(1)
