"""A repository that says what each test file needs, found from its text by test_needs.py."""

def _test_needs_impl(ctx):
    root = ctx.path(Label("//:BUILD")).dirname
    script = root.get_child("tools/test_needs.py")
    ctx.watch(script)
    ctx.watch(root.get_child("third_party/dependencies.bzl"))
    ctx.watch_tree(root.get_child("tests"))
    result = ctx.execute(["python3", "-IB", script, root])
    if result.return_code:
        fail(result.stderr)
    ctx.file("BUILD")
    ctx.file("needs.bzl", "NEEDS = " + result.stdout)

test_needs = repository_rule(_test_needs_impl)
