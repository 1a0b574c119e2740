"""Times in any usual spelling, checked against `datetime`."""

from datetime import UTC, datetime, timedelta, timezone

import pytest

from fedrec_flwr.errors import FedrecError

MOMENTS = [
    datetime(2024, 2, 1, 0, 5, 9, tzinfo=UTC),
    datetime(2023, 12, 25, 12, 30, 0, tzinfo=UTC),
    datetime(1999, 3, 4, 23, 59, 59, tzinfo=UTC),
]
SECONDS = [moment.timestamp() for moment in MOMENTS]


@pytest.fixture
def read(load, rows_of):
    def read(cells, **options):
        lines = "".join(f'u,{at},"{cell}"\n' for at, cell in enumerate(cells))
        return [row[3] for row in rows_of(load("user,item,date\n" + lines, **options))]

    return read


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y/%m/%d %H:%M:%S",
        "%d.%m.%Y %H:%M:%S",
        "%d/%m/%y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%m/%d/%Y, %I:%M:%S\u202f%p",
        "%B %d, %Y %I:%M:%S%p",
        "%d-%b-%Y %H:%M:%S",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %H:%M:%S %Y",
        "%Y%m%d%H%M%S",
    ],
)
def test_dates_with_a_time_of_day(spelling, read):
    assert read([moment.strftime(spelling) for moment in MOMENTS]) == SECONDS


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%Y%m%d", "%d/%m/%Y", "%m %d, %Y", "%d %b %Y"])
def test_dates_alone(spelling, read):
    midnights = [seconds - seconds % 86_400 for seconds in SECONDS]
    assert read([moment.strftime(spelling) for moment in MOMENTS]) == midnights


@pytest.mark.parametrize("spelling", ["%Y-%m-%dT%X%z", "%d/%m/%Y %X %z", "%Y-%m-%d %X UTC%z"])
@pytest.mark.parametrize("hours", [5.5, -3.5])
def test_offsets(spelling, hours, read):
    zone = timezone(timedelta(hours=hours))
    assert read([moment.astimezone(zone).strftime(spelling) for moment in MOMENTS]) == SECONDS


@pytest.mark.parametrize("digits", [0, 3, 6, 9])
def test_epoch_units(digits, read):
    cells = [int(seconds) * 10**digits for seconds in SECONDS]
    assert read(cells) == pytest.approx(SECONDS, abs=1e-3, rel=0)


def test_spreadsheet_day_numbers(read):
    zero = datetime(1899, 12, 30, tzinfo=UTC)
    assert read([(moment - zero) / timedelta(days=1) for moment in MOMENTS]) == SECONDS


def test_day_and_month_are_never_guessed(read):
    cells = ["01/02/2024 10:00", "03/04/2024 10:00"]
    with pytest.raises(FedrecError, match=r"line 2.*01 February 2024 or 02 January.*date-order"):
        read(cells)
    for order, (month, day) in {"day-first": (2, 1), "month-first": (1, 2)}.items():
        expected = datetime(2024, month, day, 10, tzinfo=UTC).timestamp()
        assert read(cells, date_order=order)[0] == expected


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["13/04/2024", "01/22/2024"], "line 3.*not a day-first date"),
        (["2024-02-01", "2024-13-01"], "line 3.*not a time"),
        (["2024-02-01 10:00", "2024-02-01 25:00"], "line 3.*not a time"),
        (["2024-02-01 10:00", "2024-02-01 10:00 XYZ"], "line 3.*not a time"),
        (["1700000000", "1700000001", "soon"], "line 4.*not a time"),
        (["1700000000000", "1700000000"], "line 3.*another unit"),
        (["01022024", "13042023"], "ends in its year"),
        (["10:00", "11:00"], "line 2.*not a time"),
    ],
)
def test_doubtful_times_are_refused(cells, cause, read):
    with pytest.raises(FedrecError, match=cause):
        read(cells)


def test_a_date_of_zeros_is_missing(read):
    assert read(["0000-00-00", "1970-01-02", "0000-00-00 00:00:00"]) == [86_400]


def test_an_empty_time_column_means_no_times(read):
    assert read(["", ""]) == [None, None]
