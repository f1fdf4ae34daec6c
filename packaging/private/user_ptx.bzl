"""The repository of a user's PTX, which stays outside the checkout since it often may not be passed on."""

_VARIABLE = "GFXFORGE_PTX_DIR"
_ALLOWLIST = "allowlist.json"
_VERSION = 1

# What a file's row may say, with the type of each. `ptx_kernels` describes them.
_KEYS = {
    "archs": "list",
    "entries": "list",
    "forbidden": "list",
    "mode": "string",
    "no_scratch": "bool",
    "precisions": "list",
    "recordings": "list",
    "requires": "list",
    "wave_size": "int",
}

_BUILD = """
load("@gfxforge//:defs.bzl", "hsaco_group", "ptx_kernels")

{calls}

hsaco_group(name = "allowed", members = {names}, visibility = ["//visibility:public"])
"""

def _existing(ctx, path, kind):
    ctx.watch(path)
    if not path.exists or path.is_dir != (kind == "directory"):
        fail("the {} {} does not exist".format(kind, path))
    return path

def _read_allowlist(ctx, path):
    text = ctx.read(_existing(ctx, path, "allowlist")).replace("\000", "")  # UTF-16, as far as it is ASCII
    document = json.decode(text[max(text.find("{"), 0):] if text.find("{") <= 3 else text, default = None)  # past a BOM
    if type(document) != "dict" or type(document.get("files")) != "dict" or not document["files"]:
        fail('{} must be JSON such as {{"version": 1, "files": {{"a.ptx": {{"entries": ["a"]}}}}}}'.format(path))
    if document.get("version") != _VERSION:
        fail("{} has version {}, and this gfxforge reads {}".format(path, repr(document.get("version")), _VERSION))
    for file, row in document["files"].items():
        if type(row) != "dict" or not row.get("entries"):
            fail("{}: {} lists no entries".format(path, file))
        for key, value in row.items():
            if key not in _KEYS:
                fail("{}: {} has the unknown key {}; the keys are {}".format(path, file, repr(key), ", ".join(_KEYS)))
            if type(value) != _KEYS[key]:
                fail("{}: {} of {} must be of type {}, not {}".format(path, repr(key), file, _KEYS[key], repr(value)))
    return {file: {key: _in_lower_case(key, row[key]) for key in row} for file, row in document["files"].items()}

def _in_lower_case(key, value):
    """Names of our own. Those of files and entries are the user's, and keep their case."""
    if key == "mode":
        return value.lower()
    return [str(each).lower() for each in value] if key in ("archs", "precisions", "requires") else value

def _require_entries(ctx, path, entries):
    """The translator checks this too, but Bazel might first spend minutes on the rest of the release."""
    declarations = ctx.read(path).split(".entry")[1:]
    declared = [text[:4096].lstrip().partition("(")[0].partition("\n")[0].strip() for text in declarations]
    missing = [entry for entry in entries if entry not in declared]
    if missing:
        fail("{} has no entry {}; it has {}".format(path, ", ".join(missing), ", ".join(declared) or "none"))

def _link(ctx, folder, file):
    if file.startswith("/") or ".." in file.split("/"):
        fail("{}: {} is outside the directory".format(folder.get_child(_ALLOWLIST), file))
    link = "files/" + file
    if not ctx.path(link).exists:
        ctx.symlink(_existing(ctx, folder.get_child(file), "file"), link)
    return link

def _user_ptx_impl(ctx):
    example = ctx.path(ctx.attr.example).dirname
    chosen = ctx.getenv(_VARIABLE)
    folder = _existing(ctx, ctx.workspace_root.get_child(chosen) if chosen else example, "directory")
    files = {}
    for file, row in _read_allowlist(ctx, folder.get_child(_ALLOWLIST)).items():
        links = {"recordings": [_link(ctx, folder, each) for each in row.get("recordings", [])], "src": _link(ctx, folder, file)}
        _require_entries(ctx, folder.get_child(file), row["entries"])
        stem = file[:-len(".ptx")] if file.lower().endswith(".ptx") else file
        name = "".join([letter if letter.isalnum() or letter in "-_/" else "_" for letter in stem.elems()])
        if name in files:
            fail("{} and {} would have one name in the zip".format(files[name]["src"].removeprefix("files/"), file))
        files[name] = row | links
    calls = [
        "ptx_kernels(name = {}, {})".format(repr(name), ", ".join(["{} = {}".format(key, repr(row[key])) for key in row]))
        for name, row in files.items()
    ]
    ctx.file("BUILD", _BUILD.format(calls = "\n".join(calls), names = repr(files.keys())))

user_ptx = repository_rule(
    _user_ptx_impl,
    doc = "`//:allowed` holds the objects that the allowlist in $GFXFORGE_PTX_DIR names.",
    attrs = {"example": attr.label(doc = "The allowlist to use when the variable is not set.")},
)
