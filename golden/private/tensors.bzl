"""An `http_file` for every golden tensor, from the lock that `gfxforge golden generate` writes."""

load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_file")
load(":private/dvc_config.bzl", "readable_url", "remote_urls")

_LOCK_VERSION = 1
_MIRROR_VARIABLE = "GFXFORGE_GOLDEN_MIRROR"

def _hub_impl(ctx):
    alias = 'alias(name = "{0}", actual = "@{0}//file", visibility = ["//visibility:public"])\n'
    ctx.file("BUILD", "".join([alias.format(repository) for repository in ctx.attr.repositories.values()]))
    rows = ['    {}: Label(":{}"),\n'.format(repr(path), name) for path, name in ctx.attr.repositories.items()]
    ctx.file("tensors.bzl", "TENSORS = {\n" + "".join(rows) + "}\n")

# `TENSORS` in its tensors.bzl has the label of each tensor, by its path from the lock's folder.
_hub = repository_rule(_hub_impl, attrs = {"repositories": attr.string_dict()})

def _repository_name(hub, path):
    """It spells out the path, since Bazel names the repository when a download fails."""
    letters = [letter if letter.isalnum() or letter in ".-" else "_" for letter in path.elems()]
    return "{}_{}_{}".format(hub, "".join(letters)[-120:], abs(hash(path)))

def _read_lock(ctx, label):
    text = ctx.read(label)
    lock = json.decode(text[text.find("{"):], default = None)  # past a byte-order mark
    if type(lock) != "dict" or type(lock.get("tensors")) != "dict":
        fail("{} is not a lock of golden tensors; `gfxforge golden generate --tier` writes one".format(label))
    if lock.get("format_version") != _LOCK_VERSION:
        fail("{} has format_version {}, and this gfxforge reads {}".format(label, lock.get("format_version"), _LOCK_VERSION))
    return lock["tensors"]

def _mirror(ctx, workspace):
    named = ctx.getenv(_MIRROR_VARIABLE)
    url = named and readable_url(named, workspace)
    if named and not url:
        fail("{} is {}, and must be a folder or an http, https or s3 URL".format(_MIRROR_VARIABLE, named))
    return url

def _declare(ctx, tag):
    url_of = remote_urls(ctx, tag.dvc_config)
    mirror = _mirror(ctx, ctx.path(tag.dvc_config).dirname.dirname)
    repositories = {}
    for path, tensor in _read_lock(ctx, tag.lock).items():
        key = "files/md5/{}/{}".format(tensor["md5"][:2], tensor["md5"][2:])
        sources = {url: None for url in (mirror or url_of(tensor.get("remote")), url_of(tag.store)) if url}
        repositories[path] = _repository_name(tag.name, path)
        http_file(
            name = repositories[path],
            downloaded_file_path = "tensor.bin",
            sha256 = tensor["sha256"],
            urls = ["{}/{}".format(url, key) for url in sources],
        )
    _hub(name = tag.name, repositories = repositories)

def _golden_impl(ctx):
    for module in ctx.modules:
        for tag in module.tags.tensors:
            _declare(ctx, tag)

    # The URLs hold paths of this machine, which must stay out of MODULE.bazel.lock.
    return ctx.extension_metadata(reproducible = True)

golden = module_extension(
    _golden_impl,
    tag_classes = {
        "tensors": tag_class(attrs = {
            "dvc_config": attr.label(default = "//:.dvc/config"),
            "lock": attr.label(mandatory = True),
            "name": attr.string(mandatory = True),
            "store": attr.string(default = "store", doc = "The remote that is tried last, for every tensor."),
        }),
    },
)
