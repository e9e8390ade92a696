from collections import Counter

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from megastyle.config.settings import Data
from megastyle.data.sampler import PairSampler, divide_batch
from megastyle.errors import UsageError
from megastyle.parallel.mesh import Group

CPU = torch.device("cpu")
steps, seeds = st.integers(0, 10**9), st.integers(0, 1000)
settings = st.builds(Data, max_tokens=st.integers(2, 60), context_tokens=st.integers(1, 60))


def triples(batch):
    """Each row with its two references."""
    rows = zip(range(batch.rows), batch.same_style, batch.other_style, strict=True)
    return [[batch.paragraphs[number] for number in row] for row in rows]


def contents(batch):
    return [[(each.tokens.tolist(), each.context, each.luck) for each in row] for row in triples(batch)]


@given(step=steps, seed=seeds, size=st.integers(1, 20), data=settings, split=st.sampled_from(["train", "validation"]))
def test_the_streams_follow_the_papers_rules(corpus, step, seed, size, data, split):
    batch = PairSampler(corpus, split, data, size, [seed]).batch(step, range(size), CPU)
    assert batch.rows == size
    for row, same, other in triples(batch):
        assert row.style == same.style != other.style
        assert row.document != same.document
        assert 1 <= row.context < len(row.tokens) <= data.max_tokens
        assert row.context <= data.context_tokens


@given(step=steps, size=st.integers(1, 40), ranks=st.integers(1, 8), micro=st.none() | st.integers(1, 9))
def test_any_number_of_ranks_sees_the_same_batch(corpus, step, size, ranks, micro):
    assume(size >= ranks and (micro != 1 or size % ranks == 0))
    shares = [divide_batch(size, micro, Group(ranks, rank)) for rank in range(ranks)]
    assert len({len(share) for share in shares}) == 1
    assert all(1 <= len(rows) <= (micro or size) for share in shares for rows in share)

    def draw(rows):
        return contents(PairSampler(corpus, "train", Data(max_tokens=24), size, [3]).batch(step, rows, CPU))

    assert [row for share in shares for rows in share for row in draw(rows)] == draw(range(size))


def test_whole_groups_need_no_extra_references(corpus):
    sampler = PairSampler(corpus, "train", Data(), 24, [0])
    for rows in divide_batch(24, 8, Group(2, 1)):
        assert len(sampler.batch(0, rows, CPU).paragraphs) == len(rows)


def test_styles_are_balanced_exactly_and_every_paragraph_is_reached(corpus):
    sampler = PairSampler(corpus, "validation", Data(), 20, [0])
    drawn = [each for step in range(100) for each in sampler.batch(step, range(20), CPU).paragraphs]
    assert Counter(each.style for each in drawn) == dict.fromkeys(range(5), 400)
    stored = sum(part["paragraphs"] for part in corpus.manifest["splits"]["validation"].values())
    assert len({each.tokens.tobytes() for each in drawn}) == stored


def test_seeds_and_steps_give_different_batches(corpus):
    samplers = [PairSampler(corpus, "train", Data(), 8, [seed]) for seed in range(3)]
    assert len({str(contents(each.batch(step, range(8), CPU))) for each in samplers for step in range(3)}) == 9


def test_more_ranks_than_paragraphs_are_refused():
    with pytest.raises(UsageError, match=r"train\.batch_size=32"):
        divide_batch(4, None, Group(8))
