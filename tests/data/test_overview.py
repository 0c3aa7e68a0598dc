import numpy as np
import pytest

from favae_jax import Dataset
from favae_jax.data.sources import read
from favae_jax.report.figures import render
from favae_jax.report.overview import describe, draw_examples


def test_a_table_is_described(tmp_path):
    (tmp_path / "a.csv").write_text(
        "id,a,who,age\n1,2,ann,30.5\n1,,ann,30.5\n1,4,ann,30.5\n2,5,bob,41\n2,6,bob,41\n"
    )
    with pytest.warns(UserWarning, match="filled"):
        data = read(tmp_path / "a.csv")
    assert describe(data).splitlines() == [
        "Sequences: 2",
        "Steps: 2 to 3, median 2.5",
        "Channels: 1",
        "  a: 2 to 6",
        "Gaps: 1 missing value(s) filled",
        "Factors: 2",
        "  who: 2 value(s) (ann, bob), each in 1 row(s)",
        "  age: 2 value(s) (30.5, 41), each in 1 row(s)",
    ]
    assert [ax.lines[0].get_ydata().tolist() for ax in draw_examples(data).axes] == [[2, 3, 4], [5, 6]]


@pytest.mark.parametrize(
    ("shape", "text", "drawn"),
    [
        ((5, 30), "Channels: 30", (30, 5)),
        ((6, 8, 1), "Images: 1\nSize: 6 high, 8 wide, grey", (6, 8)),
        ((4, 6, 8, 3), "Clips: 1 of 4 frames", (6, 32, 3)),
    ],
)
def test_each_kind_of_example_is_shown_with_its_text_as_typed(rng, shape, text, drawn):
    data = Dataset(rng.random((1, *shape)), {"price": np.array([r"$\oops$"])})
    figure = draw_examples(data)
    assert text in describe(data)
    assert figure.axes[0].images[0].get_array().shape == drawn
    assert rb"price=$\oops$" in render(figure, ".svg")
