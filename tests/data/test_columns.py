"""Which columns of a table are clocks, ids, channels and factors."""

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from favae_jax import UsageError
from favae_jax.data.options import ReadOptions
from favae_jax.data.sources import read

pytestmark = pytest.mark.filterwarnings("ignore:.*(were filled|evenly)")
T = np.arange(120)
NOISE = np.random.default_rng(0).normal(size=120).round(4)
SHUFFLED = np.random.default_rng(1).permutation(120)
DATES = pd.date_range("2020-12-10 22:00", periods=120, freq="7h")


@pytest.fixture
def load(tmp_path):
    def load(columns, rows=T, **options):
        pd.DataFrame(columns).iloc[rows].to_csv(tmp_path / "a.csv", index=False)
        return read(tmp_path / "a.csv", ReadOptions(**{"window": 20} | options))

    return load


def check(data, *channels):
    assert (data.channel_names, data.factor_names) == ((*channels, "noise"), ())
    assert_array_equal(data.x[..., -1].ravel(), NOISE)


@pytest.mark.parametrize("rows", [T, SHUFFLED, T[::-1], np.roll(T, 50)])
@pytest.mark.parametrize(
    "title", ["t", "Time (s)", "timestamp_ms", "SampleTimeFine", "seconds_elapsed", "Zeit"]
)
def test_a_clock_orders_the_rows_whatever_it_is_called(load, title, rows):
    check(load({"noise": NOISE, title: T / 50}, rows))


@pytest.mark.parametrize(
    "spelling",
    ["%d.%m.%Y %H:%M:%S", "%m/%d/%y %I:%M %p", "%Y/%m/%d %H:%M", "%d-%b-%Y %H:%M", "%a %B %d %H:%M:%S %Y"],
)
def test_dates_in_common_spellings(load, spelling):
    check(load({"when": DATES.strftime(spelling), "noise": NOISE}, SHUFFLED))


def test_a_date_beside_the_time_of_day(load):
    check(
        load({"Date": DATES.strftime("%d/%m/%Y"), "Time": DATES.strftime("%H:%M"), "noise": NOISE}, SHUFFLED)
    )


@pytest.mark.parametrize(
    "clocks",
    [
        {"time": 17 * 10**17 + T * 10**7, "seconds_elapsed": T / 100},
        {"frame_idx": T, "logged": DATES, "received": 1.7e9 + T + NOISE / 9},
        {"No": T + 1, "year": 2020, "day": 1 + T // 24, "hour": T % 24},
        {"Unnamed: 0": T, "t": T / 9, "Unnamed: 0.1": T},
        {"aika": 3 + T / 7},
        {"timestamp": (60_000 + T * 200) % 65_536},
        {"timestamp": T * 800 % 65_536},
        {"time": pd.date_range("2020-01-01 23:59", periods=120, freq="s").strftime("%H:%M:%S")},
        {"datetime": DATES.floor("D")},
    ],
)
@pytest.mark.parametrize("time", [None, []])
def test_clocks_are_neither_channels_nor_factors(load, clocks, time):
    check(load(clocks | {"noise": NOISE}, time=time))


@pytest.mark.parametrize(
    "signals",
    [
        {"x": T},
        {"p (mbar)": 1000 + T / 100, "T (degC)": 8 + np.sin(T / 9)},
        {"T": NOISE[::-1], "reaction_time": NOISE**2},
        {"step_count": (NOISE > 0).cumsum(), "distance": T * 1.5},
        {"target": NOISE[::-1]},
        {"target": 3 * (T % 11 == 0), "s1": T**2, "clock": NOISE**2},
    ],
)
@pytest.mark.parametrize("clock", [{}, {"date": DATES}])
def test_signals_stay_channels_however_they_rise(load, signals, clock):
    check(load(clock | signals | {"noise": NOISE}), *signals)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"time": T * 7 % 500}, "time goes back after 497.*data.time"),
        ({"time": (700 + T * 3) % 900}, "time goes back after 898"),
        ({"time": T % 40}, "two rows at time 0.*data.id"),
        ({"time": np.where(T, T, np.inf)}, "missing or infinite"),
        ({"id": [*T[1:] // 30, "Total"]}, "last row is 'Total'"),
        ({"t": NOISE[::-1]}, "'t' looks like a clock, but does not rise"),
        ({"date": DATES[T // 3], "store": T % 3}, "differ in 'store'.*data.id"),
        ({"id": T // 20 % 3}, "id 0 comes back.*data.id"),
    ],
)
def test_rows_that_could_be_scrambled_are_refused(load, columns, message):
    with pytest.raises(UsageError, match=message):
        load(columns | {"noise": NOISE})


@pytest.mark.parametrize("clock", [{}, {"time": T}])
def test_rows_of_only_separators_are_missing_steps(load, clock):
    table = pd.DataFrame(clock | {"x": T, "y": 2.0 * T})
    table[50:60] = np.nan
    data = load(table)
    assert data.gaps == 20
    assert_allclose(data.x.reshape(-1, 2), np.c_[T, 2 * T])


@pytest.mark.parametrize("mark", [-999, -999.9, "ERR"])
def test_declared_values_are_missing(load, mark):
    data = load({"time": T, "x": [mark if 50 <= k < 55 else k for k in T]}, missing=[mark, 7777])
    assert (data.gaps, data.x.ravel().tolist()) == (5, T.tolist())


def test_labels_are_text_as_typed_and_order_as_numbers(load):
    labels = np.array(["1.10", "10", "02", "1.1"])[T // 30]
    data = load(
        {"id": T // 30, "label": labels, "file": [f"{k}.wav" for k in T // 30], "x": NOISE}, window=None
    )
    assert (data.classes, data.factors.T.tolist()) == ({"label": ("1.1", "1.10", "02", "10")}, [[1, 3, 2, 0]])


def test_a_date_in_parts(load):
    check(
        load(
            {"year": DATES.year, "month": DATES.month, "day": DATES.day, "hour": DATES.hour, "noise": NOISE},
            SHUFFLED,
        )
    )


def test_a_coarse_clock_that_runs_backwards(load):
    check(load({"date": DATES.floor("D"), "noise": NOISE}, T[::-1]))


def test_a_duration_called_time_yields_to_a_clock(load):
    check(load({"time": NOISE**2, "timestamp": 1.7e9 + T, "noise": NOISE}), "time")


def test_a_header_of_several_rows(tmp_path, rng):
    parts = [["net"], ["nose", "tail"], ["x", "y", "likelihood"]]
    header, values = (
        pd.MultiIndex.from_product(parts, names=["scorer", "bodyparts", "coords"]),
        rng.random((8, 6)),
    )
    pd.DataFrame(values, columns=header).to_csv(tmp_path / "a.csv")
    data = read(tmp_path / "a.csv", ReadOptions(window=8))
    assert data.channel_names == ("nose_x", "nose_y", "tail_x", "tail_y")
    assert_allclose(data.x[0], values[:, [0, 1, 3, 4]])


def test_a_log_without_a_header(tmp_path):
    lines = [f"{7 + k // 60},walk,{50 * k},{value},{-value};\n" for k, value in enumerate(NOISE)]
    (tmp_path / "a.txt").write_text("".join(lines))
    data = read(tmp_path / "a.txt", ReadOptions(window=60))
    assert_array_equal(data.x.reshape(-1, 2), np.c_[NOISE, -NOISE])
    assert data.keeping(["1"]).factors.tolist() == [[7], [8]]


def test_a_frame_that_pandas_wrote_to_hdf5(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        group = file.create_group("df")
        group.attrs["pandas_type"] = np.bytes_("frame")
        group.update(axis0=[b"x", b"noise"], axis1=T, block0_items=[b"noise"], block1_items=[b"x"])
        group.update(block0_values=NOISE[:, None], block1_values=T[:, None] % 7)
    check(read(tmp_path / "a.h5", ReadOptions(window=20)), "x")
