import pytest

RUSH_HOUR = "ooooooooooooAAoooooooooooooooooooooo"


@pytest.mark.parametrize(
    ("text", "problem"),
    [("#####\n#@$.#\n#####", "boxoban"), (f"01 {RUSH_HOUR} 5", "rush_hour"), ("#####\n#S.G#\n#...#\n#####", "maze")],
)
def test_data_check_tells_the_formats_apart(lab, text, problem):
    result = lab.json("data", "check", lab.write("levels.txt", text))
    assert (result["problem"], result["levels"]) == (problem, 1)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("#####\n#@$ #\n#####", "1 boxes and 0 goals"),
        (f"01 {RUSH_HOUR.replace('AAo', 'AAB')} 5", "levels.txt:1:"),
        ("#####\n#...#\n#..#\n#####", "row"),
    ],
)
def test_a_broken_first_level_is_explained_by_its_own_reader(lab, text, said):
    assert said in lab.cli("data", "check", lab.write("levels.txt", text), status=2).stderr


def test_every_public_data_set_is_offered(lab):
    offered = lab.cli("data", "fetch", "nothing", status=2).stderr.partition("Choose from: ")[2]
    assert {"arc_agi", "boxoban", "ogbench", "ogbench_scene", "rush_hour"} <= set(offered.strip(".\n").split(", "))
