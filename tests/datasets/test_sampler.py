from hypothesis import given
from hypothesis import strategies as st

from hpc_train.datasets.sampler import ShardSampler


def global_batches(samples, ranks, batch, seed, epoch):
    shares = []
    for rank in range(ranks):
        sampler = ShardSampler(range(samples), ranks, rank, batch, shuffle=True, seed=seed)
        sampler.set_epoch(epoch)
        assert len(sampler) == len(list(sampler))
        shares.append(sampler.shares())
    batches = []
    for step in zip(*shares, strict=True):
        sizes = [len(mine) for mine, _ in step]
        assert max(sizes) - min(sizes) <= 1
        assert {total for _, total in step} == {sum(sizes)}
        batches.append([index for mine, _ in step for index in mine])
    return batches


@given(*(st.integers(1, most) for most in (60, 9, 20, 99, 99)))
def test_batches_cover_the_set_once_on_any_rank_count(samples, ranks, batch, seed, epoch):
    batches = global_batches(samples, ranks, batch, seed, epoch)
    assert batches == global_batches(samples, 1, batch, seed, epoch)
    assert sorted(index for one in batches for index in one) == list(range(samples))


def test_seed_and_epoch_each_change_the_order():
    orders = [global_batches(30, 1, 30, seed, epoch)[0] for seed in (0, 1) for epoch in (0, 1)]
    assert len(set(map(tuple, orders))) == 4
