"""The manual's links, and its lists of fields, flags and names, against the code."""

import dataclasses
import re

import pytest

import hindsight_jax as hs
from hindsight_jax.tasks.kinds import KINDS, task_class
from hindsight_jax.training.config import Config
from tests.docs import manual

SPANS = [span for page in manual.PAGES for span in manual.spans(page)]
WORDS = {word for span in SPANS for word in re.findall(r"\w+", span)}


def names_of(*classes):
    return {field.name for each in classes for field in dataclasses.fields(each)}


def fields_by_section():
    tasks = list(map(task_class, KINDS))
    sections = {f.name: f.type for f in dataclasses.fields(Config)}
    return {
        **{
            name: names_of(kind)
            for name, kind in sections.items()
            if dataclasses.is_dataclass(kind)
        },
        "": set(sections),
        "task": {"kind", *names_of(*tasks)},
        "model": names_of(*(task.spec_class for task in tasks)),
    }


def anchors(page):
    headings = re.findall(r"^#+ (.+)", manual.prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", manual.PAGES)
def test_links_lead_somewhere(page):
    for link in re.findall(r'(?:\]\(|src=")(?!https://)([^)"]+)', manual.prose(page)):
        name, _, anchor = link.partition("#")
        target = (manual.ROOT / page).parent / name if name else manual.ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_every_field_and_public_name_is_in_the_manual():
    missing = set().union(*fields_by_section().values(), hs.__all__) - WORDS
    assert not missing


def test_the_config_reference_has_only_fields_that_exist():
    sections, section = fields_by_section(), ""
    for line in manual.prose("docs/config.md").splitlines():
        if line.startswith("## "):
            section = "".join(re.findall(r"`(\w+)`", line))
        elif line.startswith("| `"):
            for name in re.findall(r"`([\w.]+)`", line.split("|")[1]):
                own, _, field = name.rpartition(".")
                assert field in sections[own or section], name
