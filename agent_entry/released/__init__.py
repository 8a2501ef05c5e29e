"""Keep the Python names of earlier releases importable. No run imports this."""

from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import find_spec
from pkgutil import resolve_name
from types import ModuleType

from agent_entry import keep_released_names

_PACKAGE = "agent_entry."

# From old to new names. Submodules move with their package, unless they have a row of their own.
MODULES = {
    "context.layers": "context.kinds",
    "host.keywords": "host.error_words",
    "mrctl.quoting": "released.mrctl_quoting",
    "run.briefing": "released.run_briefing",
    "trace.findings": "trace.analysis",
    "host.boxes": "host.attachments",
    "mrctl.speech": "mrctl.tts",
    "pi.handout": "pi.environment",
    "pi.happenings": "pi.events",
    "pi.surroundings": "pi.environment",
    "project.mount_writer": "context.mount_writer",
    "run.attempt": "run.loop.attempt",
    "run.chain": "run.loop.chain",
    "run.clock": "run.deadline",
    "run.ending": "run.process.ending",
    "run.entry": "run.process.entry",
    "run.error_text": "run.reply.failures",
    "run.failures": "run.reply.failures",
    "run.forwarding": "run.relay.forwarding",
    "run.gate": "run.loop.gate",
    "run.job": "run.loop.job",
    "run.journal": "run.record.journal",
    "run.message": "run.process.message",
    "run.reasoning": "run.reply.reasoning",
    "run.repeats": "run.loop.gate",
    "run.report": "run.record.journal",
    "run.retries": "run.loop.chain",
    "run.stage": "run.process.stage",
    "run.subagents": "run.loop.subagents",
    "run.transcript": "run.record.transcript",
    "run.usage": "run.record.transcript",
    "run.watchdog": "run.deadline",
    "run.written_calls": "run.reply.written_calls",
    "trial.lab": "trial.scheduler",
    "trial.rehearsal": "trial.demo",
    "ops": "commands",
    "ops.companion": "project.companion",
    "ops.compile_cache": "pi.compile_cache",
    "ops.example": "project.example",
    "ops.output": "views.output",
    "ops.project": "project",
    "ops.project.launch": "project.plan",
    "ops.scripted_model": "scripted",
    "ops.traces.shelf": "project.trace_folder",
    "ops.verify": "commands.verify",
    "ops.verify.checks": "image.checks",
    "ops.verify.engine": "image.engine",
    "ops.verify.manifest": "image.manifest",
    "ops.verify.probe": "image.probe",
    "ops.verify.running_host": "image.running_host",
    "ops.verify.show": "views.terminal.checks",
    "ops.views": "views",
    "ops.views.export": "commands.formats",
    "ops.views.page.layers": "views.page.layer_chart",
    "ops.views.page.markup": "views.page.elements",
    "ops.views.terminal.layers": "views.terminal.layer_table",
    "ops.views.terminal.listing": "views.terminal.trace_list",
}
NAMES = {
    "context.block:Layer": "context.block:Kind",
    "run.reasoning:outside_code": "run.reply.markdown:outside_code",
    "run.relay:Relay": "run.relay.server:Relay",
    "run.reply:DONE": "run.reply.review:DONE",
    "run.reply:EMPTY": "run.reply.review:EMPTY",
    "run.reply:verdict": "run.reply.review:verdict",
    "run.reply:is_written_tool_call": "run.reply.written_calls:is_written_tool_call",
    "run.subagents:tool_definition": "context.agents:tool_definition",
    "run.subagents:NAME": "context.agents:TOOL_NAME",
    "ops:IMAGE": "image:IMAGE",
    "ops.output:first_few": "text:first_few",
    "ops.project:Launch": "project:RunPlan",
    "ops.project.launch:Launch": "project.plan:RunPlan",
    "ops.project.launch:plan_launch": "project.plan:plan_run",
    "ops.setup:OLDEST_NODE": "pi.install:OLDEST_NODE",
    "ops.setup:ensure_pi": "pi.install:ensure_pi",
    "ops.traces.shelf:Shelf": "project.trace_folder:TraceFolder",
}


def moved_name(module: str, name: str) -> object:
    """Find a released name: in NAMES, or in the module here that is named after its old one."""
    old = module.removeprefix(_PACKAGE)
    if new := NAMES.get(f"{old}:{name}"):
        return resolve_name(_PACKAGE + new)
    wrappers = f"{__name__}.{old.replace('.', '_')}"
    if find_spec(wrappers) and hasattr(import_module(wrappers), name):
        return resolve_name(f"{wrappers}:{name}")
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def moved_module(name: str) -> ModuleSpec | None:
    old = name.removeprefix(_PACKAGE)
    rows = [row for row in MODULES if f"{old}.".startswith(f"{row}.")]
    if not rows:
        return None
    row = max(rows, key=len)
    new = find_spec(_PACKAGE + MODULES[row] + old.removeprefix(row))
    if new is None or new.origin is None:
        return None
    has_children = any(other.startswith(f"{old}.") for other in MODULES)
    is_package = has_children or new.submodule_search_locations is not None
    return ModuleSpec(name, _Alias(new.name, new.origin), origin=new.origin, is_package=is_package)


class _Alias(SourceFileLoader):
    """Fills the old module with the very objects of the new one."""

    def exec_module(self, module: ModuleType) -> None:
        names = vars(import_module(self.name)).items()
        vars(module).update((name, value) for name, value in names if not name.startswith("_"))
        keep_released_names(module.__name__)

    def get_filename(self, _name: str | None = None) -> str:
        return self.path  # For `python -m`.
