"""What a model is to say of an image. Each task is a row of `TASKS`, and has a module of its own."""

from keras_resnets.errors import check_choice
from keras_resnets.tasks.classification import CLASSIFICATION
from keras_resnets.tasks.multilabel import MULTILABEL
from keras_resnets.tasks.regression import REGRESSION
from keras_resnets.tasks.task import Task

TASKS = {task.name: task for task in (CLASSIFICATION, MULTILABEL, REGRESSION)}


def task_named(name: str | None) -> Task:
    check_choice("task", name := name or CLASSIFICATION.name, TASKS)
    return TASKS[name]


__all__ = ["CLASSIFICATION", "MULTILABEL", "REGRESSION", "TASKS", "Task", "task_named"]
