"""Reading results tables in the forms that other platforms and spreadsheets export."""

import pytest

from clicktide import ClicktideError, InputError, InvalidRequestError, Study
from clicktide.experiments.results import read_results

PLAIN_TABLE = "arm,ctr_lift,ctr_stderr,like_lift,like_stderr\narm1,-1.5,0.5,12,2\narm2,0.25,0.5,3,1\n"
EQUIVALENT_TABLES = {
    "plain": PLAIN_TABLE,
    "with a total": PLAIN_TABLE + "Total,-1.25,1,15,3\n",
    "from Excel": (
        "\ufeffWeek 3;;;;\r\n"
        ";;;;\r\n"
        "Arm;CTR lift (%);CTR SE;Like lift (%);Like SE\r\n"
        "Control;0;0;0;0\r\n"
        "Arm1;-1,50%;0,50%;12,00%;2,00%\r\n"
        ";;;;\r\n"
        "Arm2;+0,25 %;0,5;3;1\r\n"
    ),
    "by parameters": (
        "like\tctr\tctr_se\tlike_lift\tlike_se\tnote\n0.5\t−1.5\t.5\t12\t2\t広告\n1.001\t.25\t.5\t3\t1\t\n"
    ),
    "one row per metric": (
        "variant,metric,lift,ci_low,ci_high\n"
        '"arm1",CTR,-1.5,-2.48,-0.52\n'
        "arm1,like,12,8.08,15.92\n"
        "arm1,other,n/a,,\n"
        "arm2,ctr,0.25,-0.73,1.23\n"
        "arm2,like,3,1.04,4.96"
    ),
}


@pytest.fixture
def study(tmp_path):
    study = Study.create(tmp_path / "study.json", {"like": (0, 2)}, weights={"ctr": 1, "like": 0.5})
    study.start(0, [{"like": 0.5}, {"like": 1}])
    return study


@pytest.fixture
def unweighted_study(tmp_path):
    return Study.create(tmp_path / "study.json", {"x": (0, 1)})


def read_table(study, text):
    path = study.path.with_name("results.csv")
    path.write_bytes(text.encode())
    return read_results(path, study.read(), encoding="utf-8", force=False)


@pytest.mark.parametrize("text", EQUIVALENT_TABLES.values(), ids=EQUIVALENT_TABLES)
def test_every_layout_gives_the_same_results_and_recording_is_idempotent(study, text):
    for _ in range(2):
        study.record_test(*read_table(study, text))
    measurements = [measurement for arm in study.read().arms for measurement in arm.results.values()]
    assert [measurement.value for measurement in measurements] == pytest.approx([-1.5, 12, 0.25, 3])
    assert [measurement.stderr for measurement in measurements] == pytest.approx([0.5, 2, 0.5, 1])


@pytest.mark.parametrize(
    ("text", "error_type", "expected_message"),
    [
        (PLAIN_TABLE.replace("12", "high"), InputError, "line 2: like_lift is 'high'"),
        (PLAIN_TABLE.replace("like_lift", "likes"), InputError, "no column 'like_lift'"),
        (PLAIN_TABLE.replace("arm2", "arm7"), InvalidRequestError, "no arm 'arm7'"),
        (PLAIN_TABLE.replace(",3,1", ""), ClicktideError, "line 3: 3 values where 5"),
        (PLAIN_TABLE.split("\n")[0], InputError, "contains no result"),
        ("", InputError, "contains no result"),
    ],
)
def test_invalid_table_is_rejected_and_nothing_is_recorded(study, text, error_type, expected_message):
    with pytest.raises(error_type, match=expected_message):
        study.record_test(*read_table(study, text))
    assert not study.read().finished_arms


@pytest.mark.parametrize(
    ("text", "expected_reward"),
    [
        ('x,reward\n0.5,"1,234"', 1234),
        ("x;reward\n0,5;1,234", 1.234),
        ("x;reward\n0,5;1.234", 1234),
    ],
)
def test_reward_is_parsed_with_the_decimal_mark_of_the_table(unweighted_study, text, expected_reward):
    results, _ = read_table(unweighted_study, text)
    _, measurements = results[0]
    assert measurements["reward"].value == expected_reward


def test_reward_with_an_ambiguous_separator_is_rejected(unweighted_study):
    with pytest.raises(InputError, match="thousands or decimals"):
        read_table(unweighted_study, "x\treward\n1\t1,234")
