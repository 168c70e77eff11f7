"""Which settings to try next, and which trials to give up. Optuna decides both, from the trials so far."""

import json
import math
import re
from typing import Any

from fullpass_common.errors import JobError
from trainer.fit.objectives import DEFAULT_LEARNING_RATE
from trainer.fit.plan import Plan
from trainer.tuning.trials import Settings, Trial
from transforms.artifacts.prepared import Prepared
from transforms.job.definition import Job
from transforms.job.search_space import FRACTIONS, Range, Space

try:
    import optuna
except ImportError:
    raise JobError("`fullpass tune` needs the package optuna. Install it: pip install 'fullpass[tune]'.") from None

_RANDOM_TRIALS = 5
_TRIALS_BEFORE_PRUNING, _EPOCHS_BEFORE_PRUNING = 3, 3
_DRAWS = 200


def default_space(prepared: Prepared, job: Job) -> Space:
    plan = Plan.of(prepared, job)
    rate = job.train.learning_rate or plan.learning_rate or DEFAULT_LEARNING_RATE
    space: Space = {
        "train.learning_rate": Range(min=rate / 10, max=rate * 5, log=True),
        "train.batch_size": [max(plan.batch_size // 2, 1), plan.batch_size, plan.batch_size * 2],
    }
    if job.model.build:
        return space
    trunks = [[], [64], [256], [64, 64], [128, 128], [256, 256], [256, 256, 256]]
    return space | {"model.hidden": trunks, "model.dropout": Range(min=0, max=0.5)}


class Search:
    """Made anew for each trial, so that a search that was interrupted goes on as it would have."""

    def __init__(self, space: Space, earlier: list[Trial], seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._distributions = distributions(space)
        self._seed = seed + len(earlier)
        self._tried = [trial.settings for trial in earlier]
        self._study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=self._seed),
            pruner=optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, _EPOCHS_BEFORE_PRUNING),
        )
        self._study.add_trials([self._as_optunas(trial) for trial in earlier])
        self._trial: Any = None

    def propose(self) -> Settings | None:
        """The job's own settings come first. None where nothing new is left to try."""
        for draw in range(_DRAWS):
            self._trial = self._study.ask(self._distributions if self._tried else None)
            settings = {key: self._shortened(key, value) for key, value in self._trial.params.items()}
            if settings not in self._tried:
                return settings
            self._study.sampler = optuna.samplers.RandomSampler(self._seed + draw)
        return None

    def gives_up(self, epoch: int, loss: float) -> bool:
        self._trial.report(loss, epoch)
        return self._trial.should_prune()

    def _shortened(self, key: str, value: Any) -> Any:
        within = self._distributions[key]
        return min(max(float(f"{value:.3g}"), within.low), within.high) if isinstance(value, float) else value

    def _as_optunas(self, trial: Trial) -> Any:
        states = optuna.trial.TrialState
        state = {"finished": states.COMPLETE, "failed": states.FAIL}.get(trial.state, states.PRUNED)
        return optuna.trial.create_trial(
            state=state,
            value=None if state == states.FAIL else trial.loss,
            params=trial.settings,
            distributions={key: self._distributions[key] for key in trial.settings},
            intermediate_values=dict(enumerate(trial.losses, 1)),
        )


def distributions(space: Space) -> dict[str, Any]:
    def distribution(key: str, values: Range | list[Any]) -> Any:
        if isinstance(values, list):
            return optuna.distributions.CategoricalDistribution(list(dict.fromkeys(map(_as_typed, values))))
        if key in FRACTIONS:
            return optuna.distributions.FloatDistribution(values.min, values.max, log=values.log)
        return optuna.distributions.IntDistribution(math.ceil(values.min), math.ceil(values.max), log=values.log)

    return {key: distribution(key, values) for key, values in space.items()}


def extremes(space: Space) -> list[Settings]:
    """Each choice and each end of a range, by itself."""
    return [
        {key: value}
        for key, within in distributions(space).items()
        for value in getattr(within, "choices", None) or (within.low, within.high)
    ]


def _as_typed(value: Any) -> str:
    """As a job file would have it."""
    if isinstance(value, list):
        return f"[{', '.join(map(_as_typed, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {_as_typed(each)}' for key, each in value.items())}}}"
    is_plain = isinstance(value, str) and re.fullmatch(r"[\w./+-]+(://[\w./+-]+)?", value)
    return value if is_plain else json.dumps(value, ensure_ascii=False)
