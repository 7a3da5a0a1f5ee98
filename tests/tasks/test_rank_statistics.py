import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import ndcg_score

from infer_bench.tasks.rank_statistics import ndcg, spearman


@pytest.mark.parametrize("seed", range(20))
def test_spearman_on_a_resample_is_scipys(seed):
    random = np.random.default_rng(seed)
    scores, grades = random.normal(size=40).round(seed % 3), random.integers(5, size=40)
    weights = np.bincount(random.integers(40, size=40), minlength=40)
    wanted = spearmanr(scores.repeat(weights), grades.repeat(weights)).statistic
    assert spearman(scores, grades)(weights) == pytest.approx(wanted)


def test_a_constant_score_has_no_correlation():
    assert spearman(np.ones(5), np.arange(5))(np.ones(5)) == 0


@pytest.mark.parametrize("seed", range(30))
def test_ndcg_is_scikit_learns(seed):
    random = np.random.default_rng(seed)
    scores = random.normal(size=2 + seed).round(seed % 3)
    grades = random.integers(1 + seed % 4, size=2 + seed).astype("f8")
    assert ndcg(scores, grades) == pytest.approx(ndcg_score([grades], [scores], k=10))
