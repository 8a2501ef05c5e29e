from agent_entry.notices import Notice
from agent_entry.project import models, variables
from agent_entry.project.folder import Folder
from agent_entry.project.space import Space


def model_chain(folder: Folder, space: Space) -> tuple[str, list[Notice]]:
    legs, notices = models.legs_of(folder, space)
    return variables.of_models(folder, legs)["MODEL_CHAIN"], notices
