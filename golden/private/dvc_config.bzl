"""The URL at which Bazel can read each of DVC's remotes. It reads them anonymously."""

def _value(written):
    """Without its quotes, or else without a comment after it."""
    quote = written[:1]
    if quote in ("'", '"') and quote in written[1:]:
        return written[1:written.index(quote, 1)]
    return written.partition("#")[0].strip()

def _sections(texts):
    """Sections by lower-case name without quotes or spaces, such as `remotestore`. Later texts override earlier."""
    sections = {}
    options = {}
    for line in "\n".join(texts).splitlines():
        key, equals, value = line.partition("=")
        if equals:
            options[key.strip().lower()] = _value(value.strip())
        elif "[" in line.partition("#")[0]:
            options = sections.setdefault(_bare(line[line.index("[") + 1:].partition("]")[0]), {})
    return sections

def _bare(name):
    return name.lower().replace("'", "").replace('"', "").replace(" ", "")

def readable_url(url, folder, endpoint = None):
    """What Bazel's downloader can read for a remote's `url`.

    Args:
      url: a path, or a file, http, https or s3 URL.
      folder: the absolute path that a relative one starts from.
      endpoint: of S3, if it is not Amazon's.

    Returns:
      The URL, with no slash at its end, or None for a kind of remote that Bazel cannot read.
    """
    scheme, separator, rest = url.rstrip("/").partition("://")
    if not separator:
        path = scheme if url.startswith("/") else "{}/{}".format(folder, scheme)
        return "file://" + path.replace("%", "%25").replace(" ", "%20").replace("#", "%23").replace("?", "%3F")
    if scheme.lower() == "s3":
        bucket, slash, prefix = rest.partition("/")
        if endpoint:
            return "{}/{}".format(endpoint.rstrip("/"), rest)
        return "https://{}.s3.amazonaws.com{}{}".format(bucket, slash, prefix)
    return scheme.lower() + separator + rest if scheme.lower() in ("file", "http", "https") else None

def remote_urls(ctx, config):
    """Reads `.dvc/config`, and `config.local` beside it.

    Args:
      ctx: a module extension's context.
      config: the label of `.dvc/config`.

    Returns:
      A function from a remote's name, or None for the default, to its `readable_url` or None.
    """
    folder = ctx.path(config).dirname
    local = folder.get_child("config.local")
    ctx.watch(local)
    sections = _sections([ctx.read(config)] + ([ctx.read(local)] if local.exists else []))

    def url_of(name):
        remote = sections.get("remote" + _bare(name or sections.get("core", {}).get("remote", "")), {})
        return readable_url(remote["url"], folder, remote.get("endpointurl")) if "url" in remote else None

    return url_of
