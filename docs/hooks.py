"""MkDocs hooks: the site includes the README, and the files outside `docs/` that pages link to.

Links are written for the repository, where they work as they are, and adjusted here for the site.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
OUTSIDE = ("CHANGELOG.md", "CITATION.cff", "LICENSE", "benchmarks/*.py", "examples/*.*")


def on_files(files, config):
    files.append(File.generated(config, "index.md", abs_src_path=str(ROOT / "README.md")))
    for pattern in OUTSIDE:
        for path in ROOT.glob(pattern):
            name = path.relative_to(ROOT).as_posix()
            files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, **_):
    return re.sub(r"\]\((docs/|\.\./)", "](", markdown)
