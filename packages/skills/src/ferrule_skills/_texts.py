"""What the model reads of skills."""

import json
from collections.abc import Iterable

from ferrule.utils import truncate_content
from ferrule_skills._skill import MAX_LENGTHS, Skill

LISTED_FILES = 100
PAGE_CHARACTERS = 40_000  # below the length at which an agent shortens a result


def catalog(skills: Iterable[Skill]) -> str:
    lines = (f"- {each.name}: {truncate_content(each.description, 2 * MAX_LENGTHS['description'])}" for each in skills)
    advice = (
        "Skills hold instructions for particular kinds of work. If one of these fits your task, call activate_skill "
        "with its name, and read what it says before you begin:"
    )
    return "\n".join([advice, *lines])


def instructions(skill: Skill, directory: str | None) -> str:
    parts = [skill.instructions, skill.compatibility and f"It needs: {skill.compatibility}"]
    if resources := skill.resources:
        place = (
            f" They are in {directory}, and its relative paths start there. Write nothing there." if directory else ""
        )
        listed = sorted(sorted(resources, key=lambda name: name.count("/"))[:LISTED_FILES])
        more = [f"and {len(resources) - len(listed):,} more"] * (len(resources) > len(listed))
        parts.append("\n".join([f"This skill has files, which read_skill_file reads.{place}", *listed, *more]))
    return "\n\n".join([f"<skill name={json.dumps(skill.name, ensure_ascii=False)}>", *filter(None, parts), "</skill>"])


def page_of(skill: Skill, name: str, start: int) -> str:
    content = (skill.directory / name).read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise ValueError(f"{name} is not UTF-8 text: use it from a script, or from code.") from None
    if not 0 <= start <= len(text):
        raise ValueError(f"start must be from 0 to {len(text)}, the length of {name}.")
    end = start + PAGE_CHARACTERS
    return text[start:end] + (f"\n[The file goes on: read it with start={end}.]" if end < len(text) else "")
