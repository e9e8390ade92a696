"""YAML in which a key may not stand twice. PyYAML would silently keep the last."""

from typing import Any

import yaml

from megastyle.errors import UsageError


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), []
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' stands twice", problem_mark=key.start_mark)
            seen.append(key.value)
        return node


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        remedy = "Indent with spaces" if r"'\t'" in str(error.problem) else "Mend it there"
        raise UsageError(f"{origin} is not valid YAML, in line {line}: {error.problem}. {remedy}.") from error
    except yaml.YAMLError as error:
        raise UsageError(f"{origin} is not valid YAML: {' '.join(str(error).split())}. Save it as UTF-8.") from error
