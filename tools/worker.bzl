"""Runs a tool that is built on worker.py."""

def run_tool(ctx, tool, arguments, worker = True, **kwargs):
    """Registers an action whose arguments are in a file, one to a line, as persistent workers take them.

    Args:
      ctx: the rule's context.
      tool: an executable target.
      arguments: strings.
      worker: whether the tool speaks the worker protocol. If not, it gets its arguments as any program does.
      **kwargs: passed to `ctx.actions.run`.
    """
    args = ctx.actions.args().add_all(arguments)
    if worker:
        args.use_param_file("@%s", use_always = True).set_param_file_format("multiline")
    ctx.actions.run(
        executable = tool[DefaultInfo].files_to_run,
        arguments = [args],
        # One thread, since a worker forks; and one order of every set, since the output must not vary.
        env = {"GFXFORGE_THREADS": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONHASHSEED": "0"},
        execution_requirements = {"requires-worker-protocol": "json", "supports-workers": "1"} if worker else {},
        toolchain = None,
        **kwargs
    )
