"""What MLX would hand to Metal for a call of a custom kernel."""

import dataclasses
import re

import mlx.core as mx


@dataclasses.dataclass(frozen=True)
class Kernel:
    name: str
    source: str

    def split(self):
        """Returns the header, the template's parameters as (kind, name, value),
        and the function from its `[[kernel]]` to its closing brace."""
        header, marker, function = self.source.partition("[[kernel]]")
        function, _, instance = function.partition("\ntemplate [[host_name")
        if not instance:
            return header, [], marker + function
        header, _, head = header.rpartition("template <")
        values = re.search(r"<([^<]*)>;\s*$", instance)[1].split(", ")
        parameters = head.removesuffix(">\n").split(", ")
        template = [(*p.split(), v) for p, v in zip(parameters, values, strict=True)]
        return header, template, marker + function

    def parameters(self):
        """The function's parameters, as (type, attribute)."""
        return re.findall(r"^  (.+) \w+ \[\[(\w+)(?:\(\d+\))?\]\]", self.source, re.M)


def trace(kernel, inputs, **arguments):
    """Exporting is the one use of a Metal kernel that MLX allows without Metal."""
    events = []
    mx.export_function(
        events.append, lambda *arrays: kernel(inputs=arrays, **arguments), *inputs
    )
    (event,) = (e for e in events if e.get("name") == "CustomKernel")
    return Kernel(*event["arguments"][:2])
