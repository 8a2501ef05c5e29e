from agent_entry.trace.records import Report


def from_project_root(report: Report) -> Report:
    if not report.run.project:
        return report
    root = f"{report.run.project}/"
    blocks = [b.model_copy(update={"source": b.source.removeprefix(root)}) for b in report.blocks]
    return report.model_copy(update={"blocks": blocks})
