"""`gfxforge list`."""

from typing import Annotated

import typer

from .common import AsJson, new_app, print_json, print_lines, print_table

app = new_app()


@app.command()
def list_kernels(
    arch: Annotated[str | None, typer.Option(help="Only the kernels that this architecture can run.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the kernels and the architectures."""
    from ..hardware.arch import ARCHITECTURES, get_arch
    from ..kernels.catalogue import catalogue_names, release_names
    from ..kernels.texture import TEXTURE_NAMES
    from .specs import any_spec

    chosen = list(ARCHITECTURES.values()) if arch is None else [get_arch(arch)]
    released = {each.name: {*release_names(each), *TEXTURE_NAMES} for each in chosen}
    kernels, rows = [], [("Kernel", "Needs", "In releases" if arch is None else "In the release")]
    for spec in map(any_spec, [*catalogue_names(), *TEXTURE_NAMES]):
        able = [each.name for each in chosen if all(map(each.has, spec.requires))]
        if not able:
            continue
        shipped = [name for name in able if spec.name in released[name]]
        needs = sorted(spec.requires)
        kernels.append(
            {"name": spec.name, "requires": needs, "architectures": able, "releases": shipped, "spec": spec.fields()}
        )
        summary = str(len(shipped)) if arch is None else "yes" if shipped else "no"
        rows.append((spec.name, ", ".join(needs) or "-", summary))
    architectures = [
        {"name": each.name, "family": each.family, "wave_size": each.wave_size, "atom": each.atom, "card": each.card}
        for each in chosen
    ]
    if as_json:
        print_json({"architectures": architectures, "kernels": kernels})
        return
    print_table(rows)
    print_lines("")
    print_table(
        [("Architecture", "Family", "Wave", "Atom", "Typical card"), *([*row.values()] for row in architectures)]
    )
