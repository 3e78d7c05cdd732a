import numpy as np

from longgame.live.assignment import falls_within
from longgame.live.draws import NO_DRAW, noise


def test_a_draws_noise_is_normal_and_follows_the_name_not_the_place():
    names = np.arange(20_000)[None]
    first, reverse = (
        noise(np.array([7]), each, 1).ravel() for each in (names, names[:, ::-1].copy())
    )
    np.testing.assert_array_equal(first, reverse[::-1])
    error = 4 / np.sqrt(len(first))
    assert abs(first.mean()) < error and abs(first.std() - 1) < error
    assert abs(np.corrcoef(first, noise(np.array([8]), names, 1).ravel())[0, 1]) < error
    assert not noise(np.array([NO_DRAW]), names, 1).any()


def test_a_larger_share_keeps_the_members_of_a_smaller():
    small, large = ({n for n in range(5000) if falls_within(share, n)} for share in (0.1, 0.3))
    assert small < large
    assert abs(len(large) - 1500) < 4 * np.sqrt(5000 * 0.3 * 0.7)
