"""Print pip constraints that hold each declared dependency at its least allowed version."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = project["optional-dependencies"]
optional = [line for name in ("files", "sklearn", "reasons", "dask") for line in extras[name]]
for line in [*project["dependencies"], *optional]:
    name, least = re.sub(r"\[.*\]|[,;].*", "", line).split(">=")
    print(f"{name}=={least}")
