"""The manual's commands and job files work, and its references agree with the code."""

import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

import transforms
from fullpass import cli
from runners.beam_options import beam_options
from tests.support import ROOT, served, write
from tests.test_surface import commands, job_keys, parameters, public_names

PAGES = {str(path.relative_to(ROOT)): path.read_text() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]}
ON_THE_TRIPS = [
    *("start/tutorial", "reference/python", "reference/export", "reference/stored-formats", "guides/own-model"),
    *("start/notebook", "guides/new-data", "guides/tuning", "guides/shipping"),
]
EXAMPLES = {
    page: found for page, text in PAGES.items() if (found := re.findall(r"python examples/(\w+)/make_data", text))
}
SHORTER = {"run": ["--epochs", "2"], "train": ["--epochs", "2"], "tune": ["--epochs", "1", "--trials", "2"]}


def blocks(page, *languages):
    found = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", PAGES[page])
    return [(language, code) for language, code in found if language in languages]


def lines(code):
    return [shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines() if line]


def follow(page, done, languages=("python", "sh")):
    """Does what a page says, with shorter trainings. A command that is in `done` is not repeated."""
    serve = None
    for language, code in blocks(page, *languages):
        if language == "python" and (file := re.match(r"# (\w+\.py)\n", code)):
            Path(file[1]).write_text(code)
        elif language == "python":
            exec(code, {})
        for program, *words in lines(code) if language == "sh" else ():
            if program == "fullpass" and words[0] == "serve":
                serve = words
            elif program == "fullpass" and words not in done:
                assert cli.run([*words, *SHORTER.get(words[0], [])]) == 0, f"{page}: {words}"
                done.append(words)
            elif program == "curl":
                reply = served(serve, words[0].removeprefix("http://127.0.0.1:8501"), body := words[-1])
                assert len(reply["predictions"]) == len(json.loads(body)["instances"])
            elif program == "python":
                runpy.run_path(words[0], run_name="__main__")
            else:
                assert program in ("fullpass", "pip", "make", "python3", "."), f"{page}: {program}"


@pytest.mark.parametrize(
    "pages", [ON_THE_TRIPS[:4], pytest.param(ON_THE_TRIPS, marks=pytest.mark.large)], ids=["first", "all"]
)
def test_the_tutorial_and_the_pages_that_go_on_from_it(tmp_path, monkeypatch, pages):
    monkeypatch.chdir(tmp_path)
    done = []
    for page in [*(f"docs/{name}.md" for name in pages), "README.md"]:
        follow(page, done)
    if pages == ON_THE_TRIPS:
        assert {words[0] for words in done} == commands().keys() - {"serve", "inspect", "report", "forecast"}
    for page in ("README.md", "docs/start/tutorial.md"):
        assert yaml.safe_load(blocks(page, "yaml")[0][1]) == yaml.safe_load(Path("job.yaml").read_text())
    write(tmp_path / "other.yaml", blocks("docs/reference/job-file.md", "yaml")[0][1])
    assert cli.run(["prepare", "other.yaml", "--out", "other"]) == 0


@pytest.mark.large
@pytest.mark.parametrize("page", EXAMPLES)
def test_the_commands_of_an_example(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("data"))
    monkeypatch.chdir(tmp_path)
    follow(page, [], ["sh"])
    assert all((tmp_path / "out" / name / "export/1").is_dir() for name in EXAMPLES[page])


@pytest.mark.parametrize("page", EXAMPLES)
def test_an_examples_page_prints_its_job(page):
    jobs = [yaml.safe_load((ROOT / "examples" / name / "job.yaml").read_text()) for name in EXAMPLES[page]]
    assert [yaml.safe_load(code) for _, code in blocks(page, "yaml")] == jobs


def test_every_job_file_and_excerpt_is_valid(tmp_path):
    base = {"version": 1, "source": {"path": "t.csv"}, "features": {"photo": "image"}}
    for page in PAGES:
        for _, code in blocks(page, "yaml"):
            for name in re.findall(r"(\w+\.py):", code):
                write(tmp_path / name, "")
            assert transforms.load_job(write(tmp_path / "job.yaml", json.dumps(base | yaml.safe_load(code)))), page


def test_every_command_has_only_flags_that_exist():
    for page in PAGES:
        for words in (words for _, code in blocks(page, "sh") for words in lines(code) if words[0] == "fullpass"):
            arguments, others = cli.make_parser().parse_known_args(words[1:])
            assert not others or beam_options(arguments.runner, arguments.workers, others), page


def test_the_reference_has_each_commands_flags():
    synopsis = {line.split()[1]: line for line in blocks("docs/reference/commands.md", "")[0][1].splitlines()}
    synopsis["run"] += synopsis["prepare"] + synopsis["train"].replace("[--job JOB]", "")
    assert synopsis.keys() == commands().keys()
    for name, parser in commands().items():
        flags = {action.option_strings[0] for action in parser._actions if action.option_strings}
        assert set(re.findall(r"--[\w-]+", synopsis[name])) == flags - {"-h", "--set", "--verbose"}, name


def test_the_reference_has_each_key_of_a_job_and_no_other():
    text, keys = (
        PAGES["docs/reference/job-file.md"],
        {key.rpartition(".")[2].strip("<>") for key, _ in job_keys()} - {"", "NAME"},
    )
    words = {word for code in re.findall(r"`([^`\n]+)`|^## (.*)", text, re.M) for word in re.findall(r"\w+", str(code))}
    assert keys - words == set()
    in_tables = set(re.findall(r"(?m)^\| (?:\| )?`(?:\w+\.)?(\w+)[`:]", text))
    assert in_tables - keys == {"data"}  # which only Python can give


def test_the_reference_has_each_public_name_with_its_signature():
    text = " ".join(PAGES["docs/reference/python.md"].split())
    for name, value in public_names():
        assert (f"`{name}" if isinstance(value, type) else f"`{name}{parameters(value)}`") in text


def test_every_link_leads_somewhere_and_every_page_is_linked():
    for page, text in PAGES.items():
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
            target = ((ROOT / page).parent / path).resolve() if path else ROOT / page
            assert target.exists(), f"{page}: {path}"
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
    assert [page for page in PAGES if page != "README.md" and f"({page})" not in PAGES["README.md"]] == []


def test_every_file_that_the_manual_names_exists():
    named = re.findall(
        r"`((?:etl|fullpass|fullpass_common|runners|trainer|transforms|tests|examples)/[\w/.]+)`",
        "".join(PAGES.values()),
    )
    assert [path for path in named if not (ROOT / path).exists()] == []
