import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefixlab.base.spelling import read_number, read_seconds, ttl_label, write_name, written_ttl_s


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("4,39", 4.39),
        ("$4.39", 4.39),
        ("20 000", 20_000),
        ("1.5k", 1500),
        ("7%", 0.07),
        ("-2", -2),
        ("1e-3", 0.001),
    ],
)
def test_a_number_as_typed(typed, meant):
    assert read_number(typed) == meant


@pytest.mark.parametrize("typed", ["1,500", "1.000"])
def test_an_ambiguous_number_is_refused_unless_it_must_be_whole(typed):
    with pytest.raises(ValueError, match="could mean"):
        read_number(typed)
    assert read_number(typed, whole=True) >= 1000


@pytest.mark.parametrize("typed", ["many", "", "k", "1,2,3", "--5", "1-2"])
def test_what_is_no_number_is_left_for_the_validator(typed):
    assert read_number(typed) == typed


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        ("300", 300),
        ("5 Min", 300),
        ("1,5h", 5400),
        ("250ms", 0.25),
        ("2d", 172_800),
        ("1,500s", None),
        ("soon", None),
    ],
)
def test_a_duration_as_typed(typed, seconds):
    assert read_seconds(typed) == seconds


@given(st.integers(1, 10**6) | st.sampled_from([300, 1800, 3600, 43_200, 86_400]))
def test_a_lifetime_has_one_name(seconds):
    assert read_seconds(ttl_label(seconds)) == written_ttl_s(write_name(seconds)) == seconds
